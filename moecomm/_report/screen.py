"""What the terminal's reports of runs and of plans have in common."""

from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from moecomm._report.remarks import after_a_label
from moecomm._scenario.figures import Result
from moecomm._units import counted, in_bytes


def print_balances(console: Console, runs: Sequence[Result]) -> None:
    notes = (
        f"balancing {counted(run.ranks, 'rank')} with {balance.spare} spare"
        f"{', by node,' if balance.balancer == 'node' else ''} took "
        f"{'held-out ' if balance.held_out_tokens else ''}"
        f"max/mean from {balance.before:.2f} to {balance.after:.2f}"
        for run in runs
        if (balance := run.balance)
    )
    print_once_each(console, notes)


def print_once_each(
    console: Console, remarks: Iterable[str], label: tuple[str, str] = ("Note", "yellow")
) -> None:
    """`label` is a word and its style."""
    for remark in dict.fromkeys(remarks):
        console.print(Text.assemble(label, f": {after_a_label(remark)}"), soft_wrap=True)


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


def bytes_a_round(result: Result) -> Text:
    text = Text.assemble(("Bytes a round", "bold"))
    if result.nodes > 1:
        text.append(", between nodes")
    for name, phase in (("dispatch", result.dispatch), ("combine", result.combine)):
        text.append(f"\n  {name:<9}{in_bytes(phase.bytes):>9}")
        if result.nodes > 1:
            text.append(f"{in_bytes(phase.bytes_between_nodes):>11}")
    return text
