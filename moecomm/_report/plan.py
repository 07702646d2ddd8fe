"""Plans on a terminal. Users' text goes into `Text`, so none of it is read as markup."""

from collections.abc import Callable, Collection

from rich.console import Console
from rich.text import Text

from moecomm._plan.plan import Plan
from moecomm._plan.timing import Link
from moecomm._report.charts import Charts
from moecomm._report.lists import varied_in
from moecomm._report.screen import (
    bytes_a_round,
    experts_in_words,
    plain_table,
    print_columns,
    print_notes,
    print_trimmed,
)
from moecomm._report.verdict import arrangement
from moecomm._units import counted, in_bytes

_LINKS = {"within_node": "in its node", "between_nodes": "between nodes"}
_NO_WINDOW = "n/a"
_OUTSIDE = "outside the operators' limits"


def print_plan(console: Console, plan: Plan) -> None:
    charts = Charts(ascii_only=console.options.ascii_only)
    console.print(_heading(plan), _times(plan), sep="\n\n", soft_wrap=True)
    console.print()
    facts = Text("\n\n").join([_memory(plan), _loads(plan, charts), bytes_a_round(plan)])
    print_columns(console, facts, charts.heat_map("Dispatch", plan.dispatch.matrix))
    _print_remarks(console, [plan])


def print_plans(console: Console, plans: list[Plan]) -> None:
    varied = varied_in(plans)
    columns: dict[str, Callable[[Plan], str]] = {
        "window\nMiB": _window_cell,
        "bytes a\nround": lambda plan: in_bytes(plan.dispatch.bytes + plan.combine.bytes),
        "between\nnodes": lambda plan: in_bytes(
            plan.dispatch.bytes_between_nodes + plan.combine.bytes_between_nodes
        ),
        "max/\nmean": lambda plan: f"{plan.rank_load.imbalance:.2f}",
        "estimated\ndispatch": lambda plan: _in_us(plan.dispatch.time_us),
        "estimated\ncombine": lambda plan: _in_us(plan.combine.time_us),
    }
    if all(plan.nodes == 1 for plan in plans):
        del columns["between\nnodes"]
    table = plain_table(*varied, *columns)
    for plan in plans:
        table.add_row(
            *(str(getattr(plan, key)) for key in varied), *(c(plan) for c in columns.values())
        )
    if len({plan.max_tokens for plan in plans}) > 1:
        varied.append("max_tokens")
    console.print(_heading(plans[0], varied), end="\n\n", soft_wrap=True)
    print_trimmed(console, table)
    console.print(
        f"\nTimes are estimates for {_machine(plans[0])}.\n"
        "Window is the HCCL_BUFFSIZE to set. Max/mean is of the rows that ranks receive.",
        markup=False,
        emoji=False,
        soft_wrap=True,
    )
    if any(plan.operator_limits for plan in plans):
        console.print(f"It is {_NO_WINDOW} where the sizes are {_OUTSIDE}.", soft_wrap=True)
    _print_remarks(console, plans)


def _window_cell(plan: Plan) -> str:
    return _NO_WINDOW if plan.operator_limits else f"{plan.hccl_buffsize_mib:,}"


def _heading(plan: Plan, varied: Collection[str] = ()) -> Text:
    model = plan.model
    experts = "" if plan.expert_quant in (None, plan.quant) else f", experts {plan.expert_quant}"
    parts = {
        "ranks": f"{counted(plan.ranks, 'rank')} on {counted(plan.nodes, 'node')}",
        "max_tokens": f"{counted(plan.max_tokens, 'token')} a rank",
        "quant": f"quant {plan.quant}{experts}",
        "combine_quant": "" if plan.combine_quant == "none" else f"combine {plan.combine_quant}",
        "protocol": f"protocol {plan.protocol}",
        "routing": f"routing {plan.routing}",
        "arrangement": ", ".join(arrangement(plan)),
    }
    return Text.assemble(
        ("Plan", "bold"),
        f" for {model.name}: hidden {model.hidden}, {experts_in_words(model)}, "
        f"top-{model.top_k}, {plan.dtype}\n",
        ", ".join(words for key, words in parts.items() if words and key not in varied),
    )


def _machine(plan: Plan) -> str:
    topology = plan.topology
    return (
        f"{topology.name}, {topology.within_node_gb_per_s:g} GB/s in a node, "
        f"{topology.between_nodes_gb_per_s:g} between"
    )


def _times(plan: Plan) -> Text:
    text = Text.assemble(("Estimated device time", "bold"), f" on {_machine(plan)}")
    for name, phase in (("dispatch", plan.dispatch), ("combine", plan.combine)):
        lead = Text.assemble(
            f"  {name:<8}",
            (f"{_in_us(phase.time_us):>9}", "bold cyan"),
            f" = {phase.fixed_us:.0f} fixed",
            f" + {phase.rows_us:,.0f} for rows" if phase.rows_us else "",
        )
        hops = f"\n{' ' * len(lead)}".join(map(_hop, phase.hops))
        text.append("\n").append(lead).append(hops or ", and nothing leaves the rank")
    return text


def _hop(link: Link) -> str:
    return (
        f" + {link.time_us:>3,.0f}  rank {link.rank} {link.direction}s "
        f"{in_bytes(link.bytes)} {_LINKS[link.kind]}"
    )


def _memory(plan: Plan) -> Text:
    setting = (f"HCCL_BUFFSIZE={plan.hccl_buffsize_mib}", "bold cyan")
    return Text.assemble(
        ("Ascend window", "bold"),
        f", each rank\n  {plan.window_bytes:,} bytes\n  ",
        (_OUTSIDE, "yellow") if plan.operator_limits else setting,
        ("\nHost memory", "bold"),
        f" for a run, {in_bytes(plan.host_bytes)}\n  "
        f"{in_bytes(plan.host_bytes_exchange_only)} with --exchange-only",
    )


def _loads(plan: Plan, charts: Charts) -> Text:
    load = plan.rank_load
    return Text.assemble(
        ("Rows per rank", "bold"),
        f", max/mean {load.imbalance:.2f}\n  ",
        charts.sparkline(load.rows, 28),
        f"\n  hottest: rank {load.hottest}, {max(load.rows):,}",
    )


def _print_remarks(console: Console, plans: list[Plan]) -> None:
    for warning in dict.fromkeys(warning for plan in plans for warning in plan.warnings):
        console.print(Text.assemble(("Warning", "bold red"), f": {warning}"), soft_wrap=True)
    print_notes(console, plans)


def _in_us(time_us: float) -> str:
    return f"{time_us:,.0f} us"
