"""A list of plans on a terminal: a table of one layer, and one of the whole step."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from moecomm._plan.plan import Plan
from moecomm._plan.refused import Refused
from moecomm._report import plan_words as words
from moecomm._report.lists import name_of, varied_in
from moecomm._report.plan import OUTSIDE, heading, print_notes, print_warnings
from moecomm._report.plan_timeline import print_timeline
from moecomm._report.screen import plain_table, print_trimmed
from moecomm._units import in_bytes

_NO_WINDOW = "n/a"
_SLOWEST_SHOWN = 3
_Columns = dict[str, Callable[[Plan], str]]


def print_sweep(console: Console, points: Sequence[Plan | Refused]) -> None:
    plans = [each for each in points if isinstance(each, Plan)]
    varied = varied_in(points) or ["spare"]  # only "auto" and its number can come to the same
    first = plans[0]
    unequal = ["max_tokens"] if len({plan.max_tokens for plan in plans}) > 1 else []
    console.print(heading(first, *varied, *unequal), end="\n\n", soft_wrap=True)
    _print_table(console, points, varied, _layer_columns(plans))
    layer = "Each row is its plan's slowest layer. " if first.layers else ""
    window = "the HCCL_BUFFSIZE to set" if first.hccl_buffsize_mib else f"{first.library}'s buffer"
    lines = [
        f"\n{layer}Times are estimates for {words.describe_machine(first)}.",
        f"Window is {window}. Max/mean is of the rows that ranks receive.",
    ]
    if any(plan.operator_limits for plan in plans):
        lines.append(f"It is {_NO_WINDOW} where the sizes are {OUTSIDE}.")
    console.print(Text("\n".join(lines)), end="\n\n", soft_wrap=True)
    console.print(Text.assemble(("Estimated step", "bold"), f", ms, for {words.step_scope(first)}"))
    _print_table(console, plans, varied, _step_columns(plans))
    console.print()
    console.print(Text("Each rank's experts and buffers", "bold"))
    _print_table(console, plans, varied, _rank_columns(plans, varied))
    for plan in plans:
        if plan.timeline:
            print_timeline(console, plan.timeline, name_of(plan, varied, ", "))
    for point in points:
        if isinstance(point, Refused):
            why = f" at {name_of(point, varied, ', ')}: {point.error}"
            console.print(Text.assemble(("Refused", "bold red"), why), soft_wrap=True)
    with_a_window = (plan for plan in plans if not plan.operator_limits)
    print_warnings(console, [warning for plan in with_a_window for warning in plan.warnings])
    print_notes(console, plans)


def _print_table(
    console: Console, points: Sequence[Plan | Refused], varied: list[str], columns: _Columns
) -> None:
    table = plain_table(*(key.removeprefix("max_") for key in varied), *columns)
    for point in points:
        names = (Text(str(getattr(point, key))) for key in varied)
        if isinstance(point, Refused):
            table.add_row(*names, Text("refused", "bold red"))
        else:
            table.add_row(*names, *(cell(point) for cell in columns.values()))
    print_trimmed(console, table)


def _layer_columns(plans: list[Plan]) -> _Columns:
    columns: _Columns = {
        "window\nMiB": lambda plan: (
            _NO_WINDOW if plan.operator_limits else f"{words.buffer_mib(plan):,}"
        ),
        "bytes a\nround": lambda plan: in_bytes(plan.dispatch.bytes + plan.combine.bytes),
        "between\nnodes": lambda plan: in_bytes(
            plan.dispatch.bytes_between_nodes + plan.combine.bytes_between_nodes
        ),
        "max/\nmean": lambda plan: f"{plan.rank_load.imbalance:.2f}",
        "estimated\ndispatch": lambda plan: words.in_us(plan.dispatch.time_us),
        "estimated\ncombine": lambda plan: words.in_us(plan.combine.time_us),
    }
    if all(plan.nodes == 1 for plan in plans):
        del columns["between\nnodes"]
    return columns


def _step_columns(plans: list[Plan]) -> _Columns:
    def ms(name: str) -> Callable[[Plan], str]:
        return lambda plan: words.in_ms(getattr(plan.step, name)).removesuffix(" ms")

    first = plans[0]
    columns = {name: ms(f"{name}_us") for name in words.step_parts(first)} | {"step": ms("time_us")}
    if first.micro_batches > 1:
        columns |= {"as one\nbatch": ms("whole_batch_us"), "overlap\nsaves": ms("overlap_saves_us")}
    if first.layers:
        columns["slowest\nlayers"] = lambda plan: " ".join(
            str(layer.layer) for layer in words.slowest_layers(plan, _SLOWEST_SHOWN)
        )
    return columns


def _rank_columns(plans: list[Plan], varied: list[str]) -> _Columns:
    columns: _Columns = {}
    if "spare" not in varied and any(plan.spare for plan in plans):
        columns["spare"] = lambda plan: str(plan.spare)
    if balances := [plan.balance for plan in plans if plan.balance]:
        held_out = "held-out " if balances[0].held_out_tokens else ""
        columns[f"{held_out}max/mean before\nand after balancing"] = _balance_cell
    columns["most rows"] = lambda plan: f"{max(plan.rank_load.rows):,}"
    columns["worst case"] = words.worst_case
    if plans[0].deepep:
        columns["DeepEP's buffer"] = _deepep_cell
    return columns


def _balance_cell(plan: Plan) -> str:
    return f"{plan.balance.before:.2f} to {plan.balance.after:.2f}" if plan.balance else ""


def _deepep_cell(plan: Plan) -> str:
    assert plan.deepep
    size = "refused" if plan.deepep.limits else in_bytes(plan.deepep.bytes)
    return f"{plan.deepep.formula}, {size}"
