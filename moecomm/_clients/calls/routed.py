"""Dispatch and combine as separate calls, with an `Exchange`'s routing.

Clients dispatch with no combine, combine twice, and change sizes between calls. So nothing is
kept from one call to the next: a combine is told which rows it answers.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from moecomm._arrays import Array, Ints, joined_ranges, starts_of
from moecomm._clients.calls.lanes import Lane, Term
from moecomm._clients.misuse import misuse, with_client_line
from moecomm._transport.routing import Route, Slots, sent_ids
from moecomm._transport.spec import ExchangeSpec

SAME_IDS = "give combine the same ids and mask as the dispatch that it answers"


class Arrived(NamedTuple):
    """The rows that reached this rank, sorted by (slot, source, token).

    Attributes:
        arrays: The rows of each array that was sent.
        origins: [rows, 3], the source, token and k of each.
        cells: [slots, ranks], how many came from each source for each of this rank's experts.
    """

    arrays: list[Array]
    origins: Ints
    cells: Ints


class _Results(NamedTuple):
    arrays: list[Array]
    origins: Ints | None
    counts: Ints


class Routed:
    """Arguments must have been checked. Each start returns its second half, as `Lane.start`."""

    def __init__(self, lane: Lane, spec: ExchangeSpec) -> None:
        self._lane = lane
        self._spec = spec
        self._slots = Slots(spec, lane.size)

    def route(self, expert_ids: Ints) -> Route:
        return self._slots.route(sent_ids(expert_ids, self._spec), self._lane.id)

    def start_sending(
        self, operation: str, route: Route, arrays: Sequence[Array], *, terms: Mapping[str, Term]
    ) -> Callable[[], Arrived]:
        """Dispatch's moves. Each array has a row for each of `route.pairs`."""
        parcels = [
            [counts, *(array[route.to(peer)] for array in (route.pairs, *arrays))]
            for peer, counts in enumerate(route.counts)
        ]
        finish = self._lane.start(operation, parcels, terms)
        return lambda: self._sorted(finish())

    def start_returning(
        self,
        operation: str,
        route: Route,
        arrays: Sequence[Array],
        cells: Ints,
        *,
        origins: Ints | None,
        terms: Mapping[str, Term],
    ) -> Callable[[], list[Array]]:
        """Combine's moves. The arrays come back with a row for each token and term.

        Args:
            cells: As in `Arrived`. Slots that this rank lacks may be left out.
            origins: The token and k of each row, which its source holds against its `route`.
                Without them it can only count the rows.
        """
        call = with_client_line(operation)
        cells = np.pad(cells, ((0, self._slots.per_rank - len(cells)), (0, 0)))
        starts, parcels = starts_of(cells.ravel()).reshape(cells.shape), []
        for source, counts in enumerate(cells.T):
            rows = joined_ranges(starts[:, source], counts)
            answered = None if origins is None else origins[rows]
            parcels.append(_Results([array[rows] for array in arrays], answered, counts))
        finish = self._lane.start(operation, parcels, terms)

        def place() -> list[Array]:
            placed = [np.zeros((route.active.size, *a.shape[1:]), a.dtype) for a in arrays]
            for peer, results in enumerate(finish()):
                self._require_answer(results, route, peer, call)
                for target, rows in zip(placed, results.arrays, strict=True):
                    target[route.pairs[route.to(peer)]] = rows
            return placed

        return place

    def _sorted(self, parcels: list[list[Array]]) -> Arrived:
        counts, pairs, *arrays = map(np.concatenate, zip(*parcels, strict=True))
        by_source = counts.reshape(self._lane.size, -1)
        starts = starts_of(counts).reshape(by_source.shape)
        order = joined_ranges(starts.T.ravel(), by_source.T.ravel())
        sources = np.repeat(np.arange(self._lane.size), by_source.sum(axis=1))
        origins = np.column_stack([sources, *np.divmod(pairs, self._spec.terms)])
        slots = len(self._slots.experts_of(self._lane.id))
        return Arrived([array[order] for array in arrays], origins[order], by_source.T[:slots])

    def _require_answer(self, results: _Results, route: Route, peer: int, call: str) -> None:
        """The peer's rows must be those that this rank's expert ids ask for."""
        asked, got = route.counts[peer], results.counts
        if (slots := np.flatnonzero(asked != got)).size:
            slot = slots[0]
            what = f"{asked[slot]} of its tokens", f"{got[slot]} rows"
        elif results.origins is None:
            return
        else:
            pairs = np.column_stack(np.divmod(route.pairs[route.to(peer)], self._spec.terms))
            if not (rows := np.flatnonzero((pairs != results.origins).any(axis=1))).size:
                return
            slot = np.searchsorted(np.cumsum(asked), rows[0], side="right")
            what = _pair(pairs[rows[0]]), f"a row for {_pair(results.origins[rows[0]])}"
        members, expert = self._lane.members, self._slots.experts[peer, slot]
        raise misuse(
            f"mismatch: in {call}, rank {members[self._lane.id]}'s ids name expert {expert} for "
            f"{what[0]}, but rank {members[peer]} returns {what[1]} from that expert\n"
            f"  fix: {SAME_IDS}"
        )


def _pair(origin: Ints) -> str:
    return f"token {origin[0]}, choice {origin[1]}"
