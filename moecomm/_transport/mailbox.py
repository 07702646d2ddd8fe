"""The windows that rows travel through. They move data and order nothing."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

import ranks
from moecomm._arrays import Array, Bytes, Floats, Ints, joined_ranges, starts_of
from moecomm._transport.routing import Route, Slots
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.summing import Copies, sum_rows
from moecomm._transport.wire import Wire, combine_wire, dispatch_wire

INDEX = np.dtype(np.int32)  # of counts and origins on the wire


@dataclass(frozen=True, eq=False)
class Outgoing:
    """One rank's tokens, ready to send.

    Attributes:
        route: Where each (token, expert) pair goes.
        codes, scales: The bytes of the rows: one for each token, or for each pair if smoothed.
        rows: Which of those rows each of `route.pairs` sends.
        expert_ids: [tokens, terms], with -1 wherever no row is sent.
        weights: [tokens, terms], or None if they will come with combine.
        copies: What copy experts add, for `Results.sum`. None if the spec has no such experts.
    """

    route: Route
    codes: Bytes
    scales: Bytes
    rows: Ints
    expert_ids: Ints
    weights: Floats | None
    copies: Copies | None = None


@dataclass(frozen=True, eq=False)
class Incoming:
    """The rows that reached one rank, sorted by (slot, source rank, token).

    Attributes:
        codes, scales: The bytes of each row.
        sources: The rank that each came from.
        pairs: `token * terms + k` of each, on that rank.
        counts: Rows in each slot.
    """

    codes: Bytes
    scales: Bytes
    sources: Ints
    pairs: Ints
    counts: Ints

    def by_source(self) -> list[tuple[int, Ints]]:
        """Each rank that sent rows, with the numbers of those rows."""
        order = np.argsort(self.sources, kind="stable")
        spans = enumerate(pairwise([0, *np.bincount(self.sources).cumsum().tolist()]))
        return [(source, order[start:stop]) for source, (start, stop) in spans if start < stop]


def region_rows(spec: ExchangeSpec, slots: Slots) -> int:
    """The most rows that one rank can send to another: every token, to every expert there."""
    return spec.max_tokens * min(spec.top_k, slots.per_rank)


def filled_rows(counts: Ints, half: int, capacity: int) -> Ints:
    """The rows of a half that `counts`, [sources, slots], makes valid, by (slot, source)."""
    regions = half * len(counts) + np.arange(len(counts))
    starts = regions[:, None] * capacity + starts_of(counts)
    return joined_ranges(starts.T.ravel(), counts.T.ravel())


class Mailbox:
    """Dispatch's windows: two halves of a region for each source, with its rows and counts.

    Making one is collective. A `half` is 0 or 1, so that two rounds can be under way at once.
    It moves data and orders nothing: fences and signals are the protocol's job.
    """

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        slots, wire = Slots(spec, rank.size), dispatch_wire(spec)
        self._rank = rank
        self._capacity = region_rows(spec, slots)
        regions = 2 * rank.size
        rows, tag_bytes = regions * self._capacity, INDEX.itemsize + wire.scale_bytes
        self._codes = rank.window(f"{name}.rows", (rows, wire.code_bytes), np.uint8, opaque=True)
        # A row's origin and scales lie apart from it, so that rows are copied as whole blocks.
        self._tags = rank.window(f"{name}.origins", (rows, tag_bytes), np.uint8)
        self._counts = rank.window(f"{name}.counts", (regions, slots.per_rank), INDEX)

    def put(self, peer: int, half: int, outgoing: Outgoing, *, source: int | None = None) -> None:
        """Issues the rows that go to `peer`, and their counts even if there are no rows.

        A relay names the `source` on whose behalf it sends.
        """
        region = half * self._rank.size + (self._rank.id if source is None else source)
        route, span = outgoing.route, outgoing.route.to(peer)
        if span.stop > span.start:
            first, rows = region * self._capacity, outgoing.rows[span]
            target = slice(first, first + len(rows))
            origins = route.pairs[span, None].astype(INDEX).view(np.uint8)
            self._codes.put(peer, target, outgoing.codes, take=rows)
            self._tags.put(peer, target, np.concatenate([origins, outgoing.scales[rows]], axis=1))
        self._counts.put(peer, region, route.counts[peer].astype(INDEX))

    def collect(self, half: int) -> Incoming:
        """Copies out the valid rows of a half. Every source's counts must have landed."""
        size = self._rank.size
        counts = self._counts.read(slice(half * size, (half + 1) * size)).astype(np.int64)
        rows = filled_rows(counts, half, self._capacity)
        tags = self._tags.read(rows)
        return Incoming(
            codes=self._codes.read(rows),
            scales=tags[:, INDEX.itemsize :],
            sources=rows // max(self._capacity, 1) % size,
            pairs=tags[:, : INDEX.itemsize].copy().view(INDEX).ravel().astype(np.int64),
            counts=counts.sum(axis=0),
        )


def result_window(rank: ranks.Rank, wire: Wire, name: str, rows: int) -> ranks.Window:
    """A window for rows as `wire.pack` makes them."""
    blank = wire.pack(np.empty((0, wire.hidden), wire.dtype))
    return rank.window(name, (rows, blank.shape[1]), blank.dtype, opaque=True)


class Results:
    """Combine's window, in which row `token * terms + k` takes that pair's result.

    Making one is collective. Like `Mailbox`, it orders nothing.

    Attributes:
        window: That window, for a protocol that fills it itself: [max_tokens * terms, hidden], or
            rows of bytes with `combine_quant`.
    """

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        self._wire, self._rounding = combine_wire(spec), spec.rounding
        rows = spec.max_tokens * spec.terms
        self.window = result_window(rank, self._wire, f"{name}.results", rows)

    def put(self, y: Array, incoming: Incoming) -> None:
        """Issues each row of `y` to the rank that the same row of `incoming` came from."""
        self.window.scatter(incoming.sources, incoming.pairs, self._wire.pack(y))

    def sum(self, outgoing: Outgoing, weights: Floats, shared: Array | None) -> Array:
        """Combine's result for this rank's tokens. Every active pair's row must have landed."""
        return sum_rows(
            self.window,
            self._wire,
            outgoing.route.active,
            weights=weights,
            copies=outgoing.copies,
            shared=shared,
            rounding=self._rounding,
        )
