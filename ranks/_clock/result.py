"""What `estimate` returns."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ranks._wording import counted, thread_name

Result = TypeVar("Result")

_MOST_PRINTED_STEPS = 40


@dataclass(frozen=True, kw_only=True)
class PathStep:
    """One event on a critical path. It starts where the one before it ends.

    Attributes:
        rank, core: Who made the call. `core` is None outside a kernel.
        operation: The call, and its window or signal, such as "put inbox" or "compute".
        source: Its file and line, such as "ring.py:12".
        phase: The phase that it was made in, or "".
        issued_us: When it was made. A wait lasts from here, and is a step of no length at its end.
        start_us, end_us: The part of the path that it accounts for.
        peer: The other rank of a transfer, or None.
        bytes: What it carried to or from that rank.
        port: The port or pipe that decided its end, such as "rank 3 in, within node", or None.
    """

    rank: int
    core: int | None
    operation: str
    source: str
    phase: str
    issued_us: float
    start_us: float
    end_us: float
    peer: int | None
    bytes: int
    port: str | None

    def __str__(self) -> str:
        size = f", {counted(self.bytes, 'byte')}" if self.bytes else ""
        peer = "" if self.peer is None else f" on rank {self.peer}"
        call = f"{thread_name(self.rank, self.core)}: {self.operation}{peer}{size}"
        return f"{self.start_us:10.3f} to {self.end_us:10.3f} us  {call} ({self.source})"


@dataclass(frozen=True, kw_only=True, eq=False)
class Estimate(Generic[Result]):
    """How long one schedule of a program would take on a device. Nothing in it was measured.

    Attributes:
        total_us: When the last rank returns.
        results: What each rank returned, in rank order.
        phases: For each phase, the most microseconds that any one rank or core spent in it. A
            nested phase has the key "outer/inner".
        critical_path: The events that decided `total_us`, in order of time and with no gaps.
        allocated_bytes: The size of all ranks' windows and signals.
        kept_bytes: The size of what the run kept of all ranks' windows. Only the pages that were
            written took memory.
    """

    total_us: float
    results: list[Result] = field(repr=False)
    phases: dict[str, float]
    critical_path: list[PathStep] = field(repr=False)
    allocated_bytes: int = field(repr=False)
    kept_bytes: int = field(repr=False)

    def __str__(self) -> str:
        """Gives the total, the phases, and the critical path with at most 40 of its steps."""
        lines = [f"an estimated {self.total_us:,.3f} us"]
        lines += [f"  phase {name}: {us:,.3f} us" for name, us in self.phases.items()]
        path, half = self.critical_path, _MOST_PRINTED_STEPS // 2
        steps = list(map(str, path))
        if (left_out := len(path) - _MOST_PRINTED_STEPS) > 0:
            steps[half:-half] = [f"  ({counted(left_out, 'step')} left out)"]
        return "\n".join([*lines, "critical path:", *steps] if steps else lines)
