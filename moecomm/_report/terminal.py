"""A run's report, on one screen. Users' text goes into `Text`, so none of it is read as markup."""

from collections.abc import Callable, Collection

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from moecomm._report.charts import Charts
from moecomm._report.verdict import error_scope, verdict_sentence
from moecomm._scenario.figures import Summary
from moecomm._units import as_error, counted, in_bytes, in_seconds

_COMPARED_WITH = {"float32": "float32", "input_file": "the input file's output"}


def print_run(console: Console, run: Summary) -> None:
    charts = Charts(ascii_only=console.options.ascii_only)
    for line in (verdict(run), Text(describe_model(run)), Text(describe_job(run))):
        console.print(line, soft_wrap=True)
    console.print()
    facts = [
        _times(run, charts),
        _loads(run, charts),
        _bytes(run),
    ]
    heat_map = charts.heat_map("Dispatch", run["dispatch"]["matrix"])
    print_columns(console, Text("\n\n").join(facts), heat_map)
    console.print()
    errors = ", ".join(
        f"{as_error(error)} against {_COMPARED_WITH[name]}"
        for name, error in run["relative_error"].items()
    )
    console.print(Text.assemble(("Relative L2 error ", "bold"), errors), soft_wrap=True)
    console.print(error_scope([run]), soft_wrap=True)
    print_notes(console, [run])


def print_comparison(console: Console, runs: list[Summary]) -> None:
    """Bytes on the wire against error, a row for each run."""
    varied = [key for key in ("ranks", "protocol", "quant") if len({run[key] for run in runs}) > 1]
    console.print(
        Text(f"{describe_model(runs[0])}\n{describe_job(runs[0], varied)}\n"), soft_wrap=True
    )
    columns: dict[str, Callable[[Summary], str]] = {
        "dispatch": lambda run: in_bytes(run["dispatch"]["bytes"]),
        "a row": lambda run: f"{run['dispatch_row_bytes']:,} B",
        "combine": lambda run: in_bytes(run["combine"]["bytes"]),
        "off node": lambda run: in_bytes(
            run["dispatch"]["bytes_between_nodes"] + run["combine"]["bytes_between_nodes"]
        ),
        "error": lambda run: as_error(run["relative_error"]["float32"]),
    }
    if all(run["nodes"] == 1 for run in runs):
        del columns["off node"]
    table = plain_table(*varied, *columns, "verified")
    for run in runs:
        table.add_row(
            *(Text(str(run[key])) for key in varied),
            *(cell(run) for cell in columns.values()),
            Text("yes", "green") if run["verified"] else Text("NO", "bold red"),
        )
    print_trimmed(console, table)
    console.print("\nBytes are for one round. The error is relative L2 against float32.")
    console.print(error_scope(runs), soft_wrap=True)
    _print_verdicts(console, runs, varied)
    print_notes(console, runs)


def _print_verdicts(console: Console, runs: list[Summary], varied: list[str]) -> None:
    """Runs that share a verdict share a line, which names them unless they are all."""
    alike: dict[str, list[Summary]] = {}
    for run in runs:
        alike.setdefault(verdict(run).plain, []).append(run)
    for group in alike.values():
        names = ", ".join(" ".join(str(run[key]) for key in varied) for run in group)
        label = f"{names} " if len(alike) > 1 else ""
        console.print(Text.assemble(label, verdict(group[0])), soft_wrap=True)


def print_notes(console: Console, runs: list[Summary]) -> None:
    balances = [
        f"balancing {counted(run['ranks'], 'rank')} with {balance['spare']} spare took held-out "
        f"max/mean from {balance['before']:.2f} to {balance['after']:.2f}"
        for run in runs
        if (balance := run["balance"])
    ]
    for note in dict.fromkeys([*balances, *(note for run in runs for note in run["notes"])]):
        console.print(Text.assemble(("Note", "yellow"), f": {note}"), soft_wrap=True)


def print_columns(console: Console, left: Text, right: Text) -> None:
    """Side by side, or one above the other where the screen is too narrow."""
    width = sum(max(line.cell_len for line in block.split()) + 2 for block in (left, right)) - 2
    if width > console.width:
        console.print(left, right, sep="\n\n", soft_wrap=True)
        return
    grid = Table.grid(padding=(0, 2))
    grid.add_row(left, right)
    print_trimmed(console, grid)


def plain_table(*headers: str) -> Table:
    """A table with no rules, whose first column is a name and whose others are figures."""
    table = Table(box=None, pad_edge=False)
    for number, header in enumerate(headers):
        table.add_column(header, justify="right" if number else "left", overflow="fold")
    return table


def print_trimmed(console: Console, renderable: RenderableType) -> None:
    """Prints without the spaces that pad a table's lines, which would litter a log."""
    for segments in console.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def verdict(run: Summary) -> Text:
    word = ("Verified", "bold green") if run["verified"] else ("FAILED", "bold red")
    return Text.assemble(word, f": {verdict_sentence(run)}")


def describe_model(run: Summary) -> str:
    model = run["model"]
    weights = "seeded weights" if run["layer"] is None else f"layer {run['layer']}"
    experts = "exchange only" if run["exchange_only"] else f"width {model['width']}"
    norm = ", with the norm" if run["norm"] else ""
    return (
        f"{model['name']}, {weights}: hidden {model['hidden']}, {model['num_experts']} experts, "
        f"top-{model['top_k']}, {experts}{norm}"
    )


def describe_job(run: Summary, varied: Collection[str] = ()) -> str:
    kind = "MPI rank" if run["backend"] == "mpi" else "simulated rank"
    parts = {
        "ranks": f"{counted(run['ranks'], kind)} on {counted(run['nodes'], 'node')}",
        "dtype": run["dtype"],
        "quant": f"quant {run['quant']}",
        "protocol": f"protocol {run['protocol']}",
        "routing": "" if run["routing"] == "model" else f"routing {run['routing']}",
        "rounds": counted(run["rounds"], "round"),
    }
    parts |= {key: f"{kind}s" if key == "ranks" else "" for key in varied}
    return ", ".join(filter(None, parts.values()))


def _times(run: Summary, charts: Charts) -> Text:
    slowest = {phase: max(seconds) for phase, seconds in run["host_seconds"].items()}
    text = Text.assemble(("Host time", "bold"), ", slowest rank")
    for phase, seconds in slowest.items():
        text.append(f"\n  {phase:<9}{in_seconds(seconds):>9} ")
        text.append(charts.bar(seconds / max(slowest.values()), 10))
    return text


def _loads(run: Summary, charts: Charts) -> Text:
    text = Text()
    for noun in ("rank", "expert"):
        load = run[f"{noun}_load"]
        rows = load["rows"]
        text.append("\n" if text else "").append(f"Rows per {noun}", "bold")
        text.append(f", max/mean {load['imbalance']:.2f}\n")
        text.append(charts.sparkline(rows, 32))
        text.append("\n" if len(rows) > 4 else " ")
        text.append(f"{min(rows):,} to {max(rows):,} ({noun} {load['hottest']})")
    return text


def _bytes(run: Summary) -> Text:
    text = Text.assemble(("Bytes a round", "bold"))
    if run["nodes"] > 1:
        text.append(", between nodes")
    for phase in ("dispatch", "combine"):
        text.append(f"\n  {phase:<9}{in_bytes(run[phase]['bytes']):>9}")
        if run["nodes"] > 1:
            text.append(f"{in_bytes(run[phase]['bytes_between_nodes']):>11}")
    return text
