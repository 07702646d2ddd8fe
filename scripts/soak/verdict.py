"""Runs one case, and judges it."""

import time

import ranks
from scripts.soak.rounds import WARM_UP_ROUNDS, run_rounds

# In all, however many rounds there are. Caches that fill after the warm-up take about half of it.
_MOST_HEAP_BYTES = 256 << 10
_MOST_RESIDENT_BYTES = 2 << 20


def judge(case, seed):
    """Gives whether the case passed, and a line about it."""
    started, args = time.monotonic(), (case.work, case.rounds, seed)
    try:
        reports = ranks.run(run_rounds, sum(case.layout), args=args, backend="mpi")
    except ranks.ProtocolError as error:
        return False, f"{case.name}: FAILED with seed {seed}: {error}"
    if (nodes := reports[0].nodes) != len(case.layout):
        return False, f"{case.name}: FAILED: MPI sees {nodes} node(s), not {len(case.layout)}"
    line = (
        f"{case.name}: {case.rounds:,} rounds right in {time.monotonic() - started:.1f} s "
        f"({sum(each.processor_seconds for each in reports):.1f} s of processor time)"
    )
    if not reports[0].growth:
        return True, f"{line}, too few to measure memory"
    heap, resident = map(max, zip(*(each.growth for each in reports), strict=True))
    is_flat = heap <= _MOST_HEAP_BYTES and resident <= _MOST_RESIDENT_BYTES
    line += (
        f"; heap {heap / 1024:+,.0f} KiB ({heap / (case.rounds - WARM_UP_ROUNDS):+,.1f} bytes "
        f"a round), resident {resident / 1024:+,.0f} KiB"
    )
    return is_flat, line if is_flat else f"{line}: FAILED, since memory is not flat"
