"""A critical path of hundreds of events, as a few legs that a person can read."""

from collections import defaultdict
from dataclasses import dataclass

import ranks
from moecomm._plan.timed_exchange import FIXED_COSTS
from moecomm._plan.timeline import Timeline
from moecomm._units import in_bytes

CAVEAT = "One schedule of the exchange, without the experts. It proves nothing about races."


@dataclass(frozen=True, kw_only=True)
class Leg:
    """Events that follow each other at one port, or from one source line.

    Attributes:
        what, source: These name the call that took the most time in all.
        where: The port that they share, or else the ranks that made them.
    """

    phase: str
    start_us: float
    end_us: float
    what: str
    where: str
    source: str

    @property
    def is_fixed(self) -> bool:
        return self.what == FIXED_COSTS


def legs(timeline: Timeline, most: int) -> tuple[list[Leg], int]:
    """The `most` longest, in order of time; and how many others there are."""
    runs: list[list[ranks.PathStep]] = []
    for step in timeline.critical_path:
        if step.start_us == step.end_us and not step.operation.startswith("wait"):
            continue  # the sync between two phases, or a signal that landed with its data
        if runs and _continues(runs[-1][-1], step):
            runs[-1].append(step)
        else:
            runs.append([step])
    every = list(map(_leg, runs))
    longest = sorted(range(len(every)), key=lambda at: every[at].start_us - every[at].end_us)
    return [every[at] for at in sorted(longest[:most])], max(len(every) - most, 0)


def _continues(last: ranks.PathStep, step: ranks.PathStep) -> bool:
    same_port = step.port is not None and step.port == last.port
    same_call = (step.source, step.operation) == (last.source, last.operation)
    return step.phase == last.phase and (same_port or same_call)


def _leg(steps: list[ranks.PathStep]) -> Leg:
    phase, _, inner = steps[0].phase.partition("/")
    if inner == FIXED_COSTS:
        what, where, source = FIXED_COSTS, "every rank", "the topology"
    else:
        spent: defaultdict[tuple[str, str], float] = defaultdict(float)
        for step in steps:
            spent[step.operation, step.source] += step.end_us - step.start_us
        what, source = max(spent, key=spent.__getitem__)
        what += f" and {len(steps) - 1:,} more" if len(steps) > 1 else ""
        what += f", {in_bytes(size)}" if (size := sum(step.bytes for step in steps)) else ""
        where = _where(steps)
    start_us, end_us = steps[0].start_us, steps[-1].end_us
    return Leg(phase=phase, start_us=start_us, end_us=end_us, what=what, where=where, source=source)


def _where(steps: list[ranks.PathStep]) -> str:
    if len({step.port for step in steps}) == 1 and steps[0].port:
        return steps[0].port
    callers = {step.rank for step in steps}
    return f"rank {steps[0].rank}" if len(callers) == 1 else f"{len(callers):,} ranks"
