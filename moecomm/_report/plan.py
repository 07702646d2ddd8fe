"""One plan on a terminal. Users' text goes into `Text`, so none of it is read as markup."""

from rich.console import Console
from rich.text import Text

from moecomm._plan.plan import Plan
from moecomm._plan.timing import Link
from moecomm._report import plan_words as words
from moecomm._report.charts import Charts
from moecomm._report.plan_timeline import print_timeline
from moecomm._report.screen import (
    bytes_a_round,
    plain_table,
    print_balances,
    print_columns,
    print_once_each,
    print_trimmed,
)
from moecomm._units import in_bytes

_SLOWEST_SHOWN = 5
_TALLEST_WITH_GAPS = 15  # lines of a heat map that leave room for blank ones, on a screen of 24
OUTSIDE = "outside the operators' limits"


def print_plan(console: Console, plan: Plan) -> None:
    charts = Charts(ascii_only=console.options.ascii_only)
    heat_map = charts.heat_map("Dispatch", plan.dispatch.matrix)
    end = "\n" if len(heat_map.split()) > _TALLEST_WITH_GAPS else "\n\n"
    console.print(heading(plan), _times(plan), sep=end, end=end, soft_wrap=True)
    if plan.layers:
        _print_slowest(console, plan)
    facts = Text("\n").join([_memory(plan), _loads(plan, charts), bytes_a_round(plan)])
    print_columns(console, facts, heat_map)
    if plan.timeline:
        print_timeline(console, plan.timeline)
    print_balances(console, [plan])
    print_warnings(console, plan.warnings)
    print_notes(console, [plan])


def heading(plan: Plan, *varied: str) -> Text:
    described = f" for {words.describe_model(plan)}\n{words.describe_job(plan, varied)}"
    return Text.assemble(("Plan", "bold"), described)


def print_warnings(console: Console, warnings: list[str]) -> None:
    print_once_each(console, warnings, ("Warning", "bold red"))


def print_notes(console: Console, plans: list[Plan]) -> None:
    notes = [note for plan in plans for note in plan.notes]
    more = [*map(words.prefill_note, plans), words.missing_rates_note(plans[0])]
    print_once_each(console, [*notes, *filter(None, more)])


def _times(plan: Plan) -> Text:
    layer = f" of layer {plan.layer}, the slowest," if plan.layers else ""
    title = Text.assemble(
        ("Estimated device time", "bold"), f"{layer} on {words.describe_machine(plan)}"
    )
    lines = [title]
    for name, phase in (("dispatch", plan.dispatch), ("combine", plan.combine)):
        lead = _line(name, words.in_us(phase.time_us), f" = {phase.fixed_us:.0f} fixed")
        lead.append(f" + {phase.rows_us:,.0f} for rows" if phase.rows_us else "")
        parts = list(map(_hop, phase.hops))
        if rest := words.beyond_the_link(phase):
            parts.append(f" + {rest:>3,.0f}  more on the clock")
        hops = f"\n{' ' * len(lead)}".join(parts)
        lines.append(lead.append(hops or ", and nothing leaves the rank"))
    if experts := plan.experts:
        why = f" {words.describe_experts(experts)}"
        lines.insert(2, _line("experts", words.in_us(experts.time_us), why))
    lines.append(_line("step", words.in_ms(plan.step.time_us), f" for {words.step_scope(plan)}"))
    if verdict := words.overlap_verdict(plan):
        lines.append(Text(f"  overlap {verdict}"))
    return Text("\n").join(lines)


def _line(name: str, time: str, more: str) -> Text:
    return Text.assemble(f"  {name:<8}", (f"{time:>9}", "bold cyan"), more)


def _hop(link: Link) -> str:
    return f" + {link.time_us:>3,.0f}  {words.describe_link(link)}"


def _print_slowest(console: Console, plan: Plan) -> None:
    step = plan.step
    parts = words.step_parts(plan)
    table = plain_table("slowest layers", *parts, "off node", "max/mean")
    for layer in words.slowest_layers(plan, _SLOWEST_SHOWN):
        times = (words.in_us(getattr(layer, f"{part}_us")) for part in parts)
        off_node = in_bytes(layer.bytes_between_nodes)
        table.add_row(str(layer.layer), *times, off_node, f"{layer.imbalance:.2f}")
    totals = (words.in_ms(getattr(step, f"{part}_us")) for part in parts)
    name = f"all {len(plan.model.moe_layers)}"
    table.add_row(name, *totals, in_bytes(step.bytes_between_nodes), style="bold")
    print_trimmed(console, table)
    console.print()


def _memory(plan: Plan) -> Text:
    text = Text.assemble(
        (words.buffer_name(plan), "bold"), f", each rank\n  {plan.window_bytes:,} bytes"
    )
    if plan.operator_limits:
        text.append(f"\n  {OUTSIDE}", "yellow")
    elif plan.hccl_buffsize_mib:
        text.append(f"\n  HCCL_BUFFSIZE={plan.hccl_buffsize_mib}", "bold cyan")
    if deepep := plan.deepep:
        text.append(f"\n{words.buffer_name(deepep)}", "bold")
        text.append(f", each rank\n  {deepep.bytes:,} bytes")
        text.append(", refused" if deepep.limits else "", "yellow")
    return text.append("\nHost memory", "bold").append(
        f" for a run, {in_bytes(plan.host_bytes)}\n  "
        f"{in_bytes(plan.host_bytes_exchange_only)} with --exchange-only"
    )


def _loads(plan: Plan, charts: Charts) -> Text:
    load = plan.rank_load
    return Text.assemble(
        ("Rows per rank", "bold"),
        f", max/mean {load.imbalance:.2f}\n  ",
        charts.sparkline(load.rows, 28),
        f"\n  hottest: rank {load.hottest}, {max(load.rows):,}",
        f"\n  worst case: {words.worst_case(plan)}",
    )
