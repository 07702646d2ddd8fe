"""The report of a fused matmul's run."""

from rich.console import Console
from rich.text import Text

from moecomm._fused.names import ALL_GATHER
from moecomm._run.matmul.experiment import MatmulExperiment
from moecomm._run.matmul.verify import MatmulResult
from moecomm._units import counted, in_bytes


def print_matmul(console: Console, result: MatmulResult) -> None:
    run, traffic = result.experiment, result.traffic
    ranks = counted(run.ranks, "MPI rank" if run.backend == "mpi" else "simulated rank")
    between = f", {in_bytes(traffic.bytes_between_nodes)} between nodes" if result.nodes > 1 else ""
    for line in (
        _verdict(result),
        f"{ranks} on {counted(result.nodes, 'node')}, {run.dtype}, quant {run.quant}, "
        f"{counted(run.rounds, 'round')}",
        _labelled("Each rank", _work(run)),
        _labelled("Tile plan", _tiling(run)),
        _labelled("Bytes a round", f"{in_bytes(traffic.bytes)}{between}"),
    ):
        console.print(line, soft_wrap=True)


def _verdict(result: MatmulResult) -> Text:
    if result.mismatch:
        return Text.assemble(("FAILED", "bold red"), f": {result.mismatch}")
    what = (
        "all-gather + matmul of seeded operands equals one matmul of all rows"
        if result.experiment.operator == ALL_GATHER
        else "matmul + reduce-scatter of seeded operands equals the sum of whole matmuls"
    )
    return Text.assemble(("Verified", "bold green"), f": {what}, bit for bit")


def _work(run: MatmulExperiment) -> str:
    product = f"[{run.ranks * run.rows}, {run.depth}] by [{run.depth}, {run.columns}]"
    if run.operator == ALL_GATHER:
        return f"holds {counted(run.rows, 'row')} of A, and multiplies {product}"
    return f"multiplies {product}, and keeps {counted(run.rows, 'row')} of the sum"


def _tiling(run: MatmulExperiment) -> str:
    tiling = run.tiling
    head_rows = (run.rows - tiling.tail_slices * tiling.tail_rows) // tiling.head_slices
    kinds = ("head", tiling.head_slices, head_rows), ("tail", tiling.tail_slices, tiling.tail_rows)
    slices = " and ".join(
        f"{counted(count, f'{kind} slice')} of {counted(rows, 'row')}"
        for kind, count, rows in kinds
        if rows
    )
    return (
        f"{slices}, in {tiling.tile[0]}x{tiling.tile[1]} tiles on {counted(tiling.cores, 'core')}"
    )


def _labelled(label: str, text: str) -> Text:
    return Text.assemble((label, "bold"), f": {text}")
