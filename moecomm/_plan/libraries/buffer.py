"""What a library asks of each rank, and the wording of the limits that libraries share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from moecomm._transport.routing import NO_EXPERT, Slots
from moecomm._transport.spec import ExchangeSpec


@dataclass(frozen=True, kw_only=True)
class Buffer:
    """One rank's buffer in one library.

    Attributes:
        formula: The library's algorithm or mode, which decides the size.
        worst_case_rows: The most rows that any routing can send to one rank.
        served_by: The operator or mode that serves a batch of this size.
        limits: A sentence for each limit of the library that is passed. If there is one, the
            library does not run at all, and `bytes` is only what the formula gives.
        warnings: What can go wrong with a buffer of this size.
        notes: Where the plan's traffic is not what the library would send.
    """

    library: str
    formula: str
    bytes: int
    worst_case_rows: int
    served_by: str
    limits: list[str]
    warnings: list[str]
    notes: list[str]


def most_rows(spec: ExchangeSpec, slots: Slots) -> int:
    """Every token of every rank chooses all that it can of one rank's experts."""
    return len(slots.experts) * spec.max_tokens * min(slots.per_rank, spec.top_k)


def outside(size: int, allowed: Sequence[int], what: str) -> Iterator[str]:
    """The rule that the size breaks, if any. It follows "the library takes"."""
    if size in allowed:
        return
    if size > allowed[-1]:
        yield f"at most {allowed[-1]:,} {what}, not {size:,}"
    elif not isinstance(allowed, range):
        yield f"{', '.join(map(str, allowed[:-1]))} or {allowed[-1]} {what}, not {size:,}"
    elif size < allowed[0]:
        yield f"{allowed[0]:,} to {allowed[-1]:,} {what}, not {size:,}"
    else:
        yield f"a multiple of {allowed.step} {what}, not {size:,}"


def uneven(spec: ExchangeSpec, slots: Slots) -> Iterator[str]:
    routed = slots.experts[spec.shared_ranks :]
    if empty := np.count_nonzero(routed == NO_EXPERT):
        fix = f"add --spare {empty}, or" if spec.placement is None else "balance with"
        yield (
            f"equally many experts on each rank, but {routed.size - empty:,} experts do "
            f"not divide over {len(routed):,} ranks: {fix} --spare auto"
        )


def without_shared_ranks(spec: ExchangeSpec) -> Iterator[str]:
    if spec.shared_ranks:
        yield "no ranks for shared experts: leave --shared-ranks out"
