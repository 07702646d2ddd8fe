"""A run's report, on one screen. Users' text goes into `Text`, so none of it is read as markup."""

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from moecomm._experiment.summary import Summary
from moecomm._report.charts import Charts
from moecomm._report.units import as_error, counted, in_bytes, in_seconds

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
    side_by_side = Table.grid(padding=(0, 2))
    side_by_side.add_row(Text("\n\n").join(facts), heat_map)
    print_trimmed(console, side_by_side)
    console.print()
    errors = ", ".join(
        f"{as_error(error)} against {_COMPARED_WITH[name]}"
        for name, error in run["relative_error"].items()
    )
    console.print(Text.assemble(("Relative L2 error ", "bold"), errors), soft_wrap=True)


def print_trimmed(console: Console, renderable: RenderableType) -> None:
    """Prints without the spaces that pad a table's lines, which would litter a log."""
    for segments in console.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        console.print(line, soft_wrap=True)


def verdict(run: Summary) -> Text:
    if not run["verified"]:
        return Text.assemble(("FAILED", "bold red"), f": {run['mismatch']}")
    return Text.assemble(
        ("Verified", "bold green"),
        f": {counted(run['tokens'], 'token')} equal the single-process reference, bit for bit",
    )


def describe_model(run: Summary) -> str:
    model = run["model"]
    weights = "seeded weights" if run["layer"] is None else f"layer {run['layer']}"
    return (
        f"{model['name']}, {weights}: hidden {model['hidden']}, {model['num_experts']} experts, "
        f"top-{model['top_k']}, width {model['width']}"
    )


def describe_job(run: Summary) -> str:
    ranks = counted(run["ranks"], "MPI rank" if run["backend"] == "mpi" else "simulated rank")
    return (
        f"{ranks} on {counted(run['nodes'], 'node')}, {run['dtype']}, quant {run['quant']}, "
        f"protocol {run['protocol']}, {counted(run['rounds'], 'round')}"
    )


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
