"""A run's report, on one screen. Users' text goes into `Text`, so none of it is read as markup."""

from collections.abc import Callable, Collection

from rich.console import Console
from rich.text import Text

from moecomm._report.charts import Charts
from moecomm._report.lists import varied_in
from moecomm._report.screen import (
    bytes_a_round,
    plain_table,
    print_balances,
    print_columns,
    print_once_each,
    print_trimmed,
)
from moecomm._report.verdict import error_scope, notes_beside_verdicts, verdict_sentence
from moecomm._report.words import arrangement, experts_in_words, quantised_steps, step_formats
from moecomm._run.result import RunResult
from moecomm._units import as_error, counted, in_bytes, in_seconds

_COMPARED_WITH = {"float32": "float32", "input_file": "the input file's output"}


def print_run(console: Console, run: RunResult) -> None:
    charts = Charts(ascii_only=console.options.ascii_only)
    for line in (verdict(run), Text(describe_model(run)), Text(describe_job(run))):
        console.print(line, soft_wrap=True)
    console.print()
    facts = [
        _times(run, charts),
        _loads(run, charts),
        bytes_a_round(run),
    ]
    heat_map = charts.heat_map("Dispatch", run.dispatch.matrix)
    print_columns(console, Text("\n\n").join(facts), heat_map)
    console.print(Text.assemble(("Quantisation", "bold"), f": {step_formats(run)}"), soft_wrap=True)
    errors = ", ".join(
        f"{as_error(error)} against {_COMPARED_WITH[name]}"
        for name, error in run.relative_error.items()
    )
    console.print(Text.assemble(("Relative L2 error ", "bold"), errors), soft_wrap=True)
    console.print(error_scope([run]), soft_wrap=True)
    print_balances(console, [run])
    print_once_each(console, notes_beside_verdicts([run]))


def print_comparison(console: Console, runs: list[RunResult]) -> None:
    """Bytes on the wire against error, a row for each run."""
    varied = varied_in(runs)
    console.print(
        Text(f"{describe_model(runs[0])}\n{describe_job(runs[0], varied)}\n"), soft_wrap=True
    )
    columns: dict[str, Callable[[RunResult], str]] = {
        "dispatch": lambda run: in_bytes(run.dispatch.bytes),
        "a row": lambda run: f"{run.dispatch_row_bytes:,} B",
        "combine": lambda run: in_bytes(run.combine.bytes),
        "off node": lambda run: in_bytes(
            run.dispatch.bytes_between_nodes + run.combine.bytes_between_nodes
        ),
        "quantised": quantised_steps,
        "error": lambda run: as_error(run.relative_error.float32),
    }
    if "quant" not in varied:  # one line below the table then says it for all rows
        del columns["quantised"]
    if all(run.nodes == 1 for run in runs):
        del columns["off node"]
    table = plain_table(*varied, *columns, "verified")
    for run in runs:
        table.add_row(
            *(Text(str(getattr(run, key))) for key in varied),
            *(cell(run) for cell in columns.values()),
            Text("yes", "green") if run.verified else Text("NO", "bold red"),
        )
    print_trimmed(console, table)
    console.print("\nBytes are for one round. The error is relative L2 against float32.")
    if "quant" not in varied:
        console.print(f"Quantisation in every row: {step_formats(runs[0])}", soft_wrap=True)
    console.print(error_scope(runs), soft_wrap=True)
    _print_verdicts(console, runs, varied)
    print_balances(console, runs)
    print_once_each(console, notes_beside_verdicts(runs))


def _print_verdicts(console: Console, runs: list[RunResult], varied: list[str]) -> None:
    """Runs that share a verdict share a line, which names them unless they are all."""
    alike: dict[str, list[RunResult]] = {}
    for run in runs:
        alike.setdefault(verdict(run).plain, []).append(run)
    for group in alike.values():
        names = ", ".join(" ".join(str(getattr(run, key)) for key in varied) for run in group)
        label = f"{names} " if len(alike) > 1 else ""
        console.print(Text.assemble(label, verdict(group[0])), soft_wrap=True)


def verdict(run: RunResult) -> Text:
    word = ("Verified", "bold green") if run.verified else ("FAILED", "bold red")
    return Text.assemble(word, f": {verdict_sentence(run)}")


def describe_model(run: RunResult) -> str:
    model = run.model
    weights = "seeded weights" if run.layer is None else f"layer {run.layer}"
    experts = "exchange only" if run.exchange_only else f"width {model.width}"
    norm = f", with the norm{_norm_choices(run)}" if run.norm else ""
    return (
        f"{model.name}, {weights}: hidden {model.hidden}, {experts_in_words(model)}, "
        f"top-{model.top_k}, {experts}{norm}"
    )


def _norm_choices(run: RunResult) -> str:
    choices = {
        "a beta": run.norm_beta,
        f"{run.norm_scale_alg} scales": run.norm_scale_alg != "ocp",
        f"rounding {run.norm_rounding}": run.norm_rounding != "rint",
    }
    chosen = ", ".join(words for words, is_chosen in choices.items() if is_chosen)
    return chosen and f" ({chosen})"


def describe_job(run: RunResult, varied: Collection[str] = ()) -> str:
    kind = "MPI rank" if run.backend == "mpi" else "simulated rank"
    parts = {
        "ranks": f"{counted(run.ranks, kind)} on {counted(run.nodes, 'node')}",
        "dtype": run.dtype,
        "quant": f"quant {run.quant}",
        "protocol": f"protocol {run.protocol}",
        "routing": "" if run.routing == "model" else f"routing {run.routing}",
        "arrangement": ", ".join(arrangement(run)),
        "smooth": "smoothed" if run.smooth else "",
        "rounds": counted(run.rounds, "round"),
    }
    parts |= {key: f"{kind}s" if key == "ranks" else "" for key in varied}
    return ", ".join(filter(None, parts.values()))


def _times(run: RunResult, charts: Charts) -> Text:
    slowest = {phase: max(seconds) for phase, seconds in run.host_seconds.items()}
    text = Text.assemble(("Host time", "bold"), ", slowest rank")
    for phase, seconds in slowest.items():
        text.append(f"\n  {phase:<9}{in_seconds(seconds):>9} ")
        text.append(charts.bar(seconds / max(slowest.values()), 10))
    return text


def _loads(run: RunResult, charts: Charts) -> Text:
    text = Text()
    for noun, load in (("rank", run.rank_load), ("expert", run.expert_load)):
        rows = load.rows
        text.append("\n" if text else "").append(f"Rows per {noun}", "bold")
        text.append(f", max/mean {load.imbalance:.2f}\n")
        text.append(charts.sparkline(rows, 32))
        text.append("\n" if len(rows) > 4 else " ")
        text.append(f"{min(rows):,} to {max(rows):,} ({noun} {load.hottest})")
    return text
