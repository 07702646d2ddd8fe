"""A plan's timeline as lanes, the same for every report."""

from dataclasses import dataclass

from moecomm._plan.timeline import Timeline


@dataclass(frozen=True)
class Span:
    """`kind` is "fixed", "dispatch" or "combine"."""

    kind: str
    start_us: float
    end_us: float


def lanes(timeline: Timeline, most: int) -> dict[str, list[Span]]:
    """By name. Where there are over `most` ranks, a lane shows the slowest of a few neighbours."""
    size = len(timeline.stages[0].rank_end_us)
    block = -(-size // most)
    found = {}
    for first in range(0, size, block):
        last = min(first + block, size) - 1
        found[f"rank {first}" if first == last else f"ranks {first}-{last}"] = [
            span
            for stage in timeline.stages
            for span in (
                Span("fixed", stage.start_us, stage.sending_us),
                Span(stage.phase, stage.sending_us, max(stage.rank_end_us[first : last + 1])),
            )
        ]
    return found
