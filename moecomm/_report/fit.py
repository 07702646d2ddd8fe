"""A fit on a terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from moecomm._fit.fit import Fit
from moecomm._report.screen import plain_table, print_once_each, print_trimmed
from moecomm._units import counted


def print_fit(console: Console, fit: Fit, output: str | None) -> None:
    mesh = ", as a full mesh" if fit.topology.mesh else ""
    heading = Text.assemble(
        ("Fit", "bold"), f" of {fit.series} to {counted(fit.rows, 'row')}{mesh}"
    )
    console.print(heading, soft_wrap=True)
    for table in (_parameters(fit), _errors(fit), *([_estimates(fit)] if fit.predicted_us else [])):
        console.print()
        print_trimmed(console, table)
    console.print()
    print_once_each(console, fit.notes)
    ending = (
        "Add --output FILE.toml to keep this as a topology for moecomm plan."
        if output is None
        else f"Wrote {output}, for moecomm plan --topology."
    )
    console.print(Text(ending), soft_wrap=True)


def _parameters(fit: Fit) -> Table:
    table = plain_table("parameter", "value", "")
    for name, value in fit.parameters.items():
        table.add_row(name, f"{value:g}", "open" if name in fit.open_parameters else "")
    return table


def _errors(fit: Fit) -> Table:
    table = plain_table("error of the estimates", "median", "90th percentile")
    validated = {
        f"cross-validated, {left_out.replace('_', ' ')} left out": error
        for left_out, error in fit.cross_validated_error.items()
    }
    for name, error in {"on the fitted rows": fit.fitted_error, **validated}.items():
        table.add_row(name, f"{error.median:.1%}", f"{error.p90:.1%}")
    return table


def _estimates(fit: Fit) -> Table:
    table = plain_table("row of the series", "estimated us")
    for number, time_us in enumerate(fit.predicted_us or [], 1):
        table.add_row(str(number), f"{time_us:,.1f}")
    return table
