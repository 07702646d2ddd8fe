"""Normal mode on one node: a token travels once to each of its ranks, and the sum is unweighted.

Each start takes checked arguments. It gives its outputs unwritten, and the half that writes them.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from moecomm._arrays import Array, Floats, Ints, rounded_up, starts_of
from moecomm._clients.calls.lanes import Lane, Term
from moecomm._clients.deepep.channels import Channels, Handle
from moecomm._clients.deepep.returned import NO_ROW, add_up
from moecomm._clients.misuse import misuse, with_client_line
from moecomm._clients.tensors import as_array, unwritten
from moecomm._transport.routing import NO_EXPERT

Finish = Callable[[], None]
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Payload(NamedTuple):
    """What dispatch moves: a row of each for every token."""

    x: torch.Tensor
    scales: torch.Tensor | None = None
    ids: torch.Tensor | None = None
    weights: torch.Tensor | None = None

    @property
    def top_k(self) -> int:
        return 0 if self.ids is None else int(self.ids.shape[1])

    @property
    def row_bytes(self) -> int:
        return int(self.x.shape[1] * self.x.element_size())

    @property
    def scale_count(self) -> int:
        return 0 if self.scales is None else int(self.scales.shape[1])

    @property
    def terms(self) -> dict[str, Term]:
        return {
            "rows of": Term(f"{self.x.shape[1]} {self.x.dtype} and {self.scale_count} scales"),
            "top-k": Term(None if self.ids is None else self.top_k),
        }

    def rows(self, tokens: Ints) -> list[Array]:
        return [_bits(part)[tokens] for part in self if part is not None]

    def unwritten(self, rows: int) -> "Payload":
        return Payload(
            *(
                None if part is None else unwritten((rows, part.shape[1]), part.dtype)
                for part in self
            )
        )

    def write(self, parcels: Sequence["_Rows"]) -> int:
        """Fills its first rows, and says how many."""
        count = sum(len(parcel.tokens) for parcel in parcels)
        for index, part in enumerate(part for part in self if part is not None):
            np.concatenate([parcel.parts[index] for parcel in parcels], out=_bits(part)[:count])
        return count


class _Rows(NamedTuple):
    tokens: Ints
    parts: list[Array]


class _Counts(NamedTuple):
    per_rank: Ints
    per_local_expert: Ints
    channel_starts: Ints


def start_layout(
    topk_idx: torch.Tensor, experts: int, ranks: int
) -> tuple[tuple[torch.Tensor, ...], Finish]:
    """Tokens for each rank and each expert, and each token's ranks. Other ids are no expert."""
    ids = as_array(topk_idx)
    tokens, choices = np.nonzero((ids >= 0) & (ids < experts))
    chosen = ids[tokens, choices]
    in_rank = np.zeros((len(ids), ranks), bool)
    in_rank[tokens, chosen // (experts // ranks)] = True
    values = in_rank.sum(axis=0), np.bincount(chosen, minlength=experts), in_rank
    outputs = (
        unwritten((ranks,), torch.int32),
        unwritten((experts,), torch.int32),
        unwritten(in_rank.shape, torch.bool),
    )
    return outputs, lambda: _write(outputs, values)


def start_dispatch(
    lane: Lane,
    channels: Channels,
    sent: Payload,
    is_token_in_rank: torch.Tensor,
    per_expert: torch.Tensor,
    *,
    alignment: int,
    worst_rows: int,
) -> tuple[Payload, list[int], Handle, Finish]:
    """Without `worst_rows` it waits for all ranks, as a host does to learn the outputs' size."""
    in_rank, call = as_array(is_token_in_rank) != 0, with_client_line("dispatch")
    by_channel, send_head = _queue_places(in_rank, channels.per_rank)
    by_rank = as_array(per_expert).reshape(lane.size, -1)
    parcels = [
        (rows, _Counts(by_channel.sum(axis=1), by_rank[peer], starts_of(by_channel[peer])))
        for peer, rows in enumerate(_rows_for_each_rank(sent, in_rank))
    ]
    terms = channels.terms | sent.terms | {"num_experts": Term(len(per_expert))}
    receive, expert_counts = lane.start("dispatch", parcels, terms), []
    early = None if worst_rows else receive()
    if early is not None:
        totals = sum(counts.per_local_expert.astype(np.int64) for _, counts in early)
        expert_counts = [rounded_up(total, alignment) for total in np.ravel(totals).tolist()]
    size = worst_rows if early is None else sum(len(rows.tokens) for rows, _ in early)
    got = sent.unwritten(size)
    shapes = (lane.size, lane.size), by_channel.shape, by_channel.shape, (size,), in_rank.shape
    *tables, heads = (unwritten(shape, torch.int32) for shape in shapes)
    handle = Handle._make([*tables, is_token_in_rank, heads])

    def finish() -> None:
        rows, counts = zip(*(early or receive()), strict=True)
        tokens = np.concatenate([each.tokens for each in rows])
        if len(tokens) > size:
            raise misuse(
                f"misuse: rank {lane.members[lane.id]} calls {call} with "
                f"num_worst_tokens {size}, but receives {len(tokens)} rows\n"
                "  fix: pass the number of tokens on all ranks together"
            )
        got.write(rows)
        if got.ids is not None:
            _keep_local(got, len(tokens), lane.id * by_rank.shape[1], by_rank.shape[1])
        per_rank, _, starts = map(np.stack, zip(*counts, strict=True))
        _write(tables[:3], (per_rank.cumsum(axis=0), by_channel.cumsum(axis=1), starts))
        _write((handle.source_tokens[: len(tokens)], heads), (tokens, send_head))

    return got, expert_counts, handle, finish


def start_cached_dispatch(
    lane: Lane, channels: Channels, sent: Payload, handle: Handle
) -> tuple[Payload, Finish]:
    operation = "dispatch with a handle"
    parcels = _rows_for_each_rank(sent, as_array(handle.is_token_in_rank))
    receive = lane.start(operation, parcels, channels.terms | sent.terms)
    call = with_client_line(operation)
    got, tokens = sent.unwritten(len(handle.source_tokens)), as_array(handle.source_tokens)
    expected = [tokens[span].copy() for span in _spans(handle, lane.id)]

    def finish() -> None:
        arrived = receive()
        _require_one_dispatch(lane, call, arrived, expected)
        got.write(arrived)

    return got, finish


def start_combine(
    lane: Lane,
    channels: Channels,
    x: torch.Tensor,
    weights: torch.Tensor | None,
    biases: list[torch.Tensor],
    handle: Handle,
) -> tuple[torch.Tensor, torch.Tensor | None, Finish]:
    """A token's sum takes the biases first, and then its ranks in order."""
    sent = [as_array(part) for part in (x, weights) if part is not None]
    tokens, in_rank = as_array(handle.source_tokens), as_array(handle.send_head) >= 0
    parcels = [
        _Rows(tokens[span], [part[span] for part in sent]) for span in _spans(handle, lane.id)
    ]
    top_k = None if weights is None else weights.shape[1]
    terms = channels.terms | {"hidden": Term(x.shape[1]), "top-k": Term(top_k)}
    receive, call = lane.start("combine", parcels, terms), with_client_line("combine")
    out = unwritten((len(in_rank), x.shape[1]), x.dtype)
    out_weights = None if top_k is None else unwritten((len(in_rank), top_k), torch.float32)

    def finish() -> None:
        arrived = receive()
        _require_one_dispatch(lane, call, arrived, map(np.flatnonzero, in_rank.T))
        rows = np.concatenate([*map(as_array, biases), *(each.parts[0] for each in arrived)])
        has_row = np.vstack([np.ones((len(biases), len(in_rank)), bool), in_rank.T])
        places = np.where(has_row, has_row.cumsum().reshape(has_row.shape) - 1, NO_ROW)
        as_array(out)[:] = add_up(rows, places.T) if len(out) * x.shape[1] else 0
        if out_weights is not None:
            _add_weights(arrived, as_array(out_weights))

    return out, out_weights, finish


def _bits(tensor: torch.Tensor) -> Array:
    """NumPy lacks some of the dtypes that a client may dispatch."""
    return as_array(tensor.detach().view(_INTEGERS[tensor.element_size()]))


def _write(outputs: Iterable[torch.Tensor], values: Iterable[Array]) -> None:
    for output, value in zip(outputs, values, strict=True):
        as_array(output)[:] = value


def _rows_for_each_rank(sent: Payload, in_rank: Array) -> list[_Rows]:
    return [_Rows(tokens, sent.rows(tokens)) for tokens in map(np.flatnonzero, in_rank.T)]


def _queue_places(in_rank: Array, channels: int) -> tuple[Ints, Ints]:
    """The rows in each queue, [ranks, channels], and each token's place, [tokens, ranks]."""
    tokens, ranks = in_rank.shape
    length = -(-tokens // channels)
    queued = np.pad(in_rank, ((0, channels * length - tokens), (0, 0)))
    queued = queued.reshape(channels, length, ranks)
    places = np.where(queued, queued.cumsum(axis=1) - 1, NO_ROW)
    return queued.sum(axis=1).T, places.reshape(-1, ranks)[:tokens]


def _keep_local(got: Payload, rows: int, first: int, count: int) -> None:
    """Numbers this rank's experts from 0, and blanks all other choices."""
    ids = as_array(got.ids)[:rows]
    is_elsewhere = (ids < first) | (ids >= first + count)
    ids[:] = np.where(is_elsewhere, NO_EXPERT, ids - first)
    as_array(got.weights)[:rows][is_elsewhere] = 0


def _spans(handle: Handle, rank: int) -> list[slice]:
    """Where the rows from each source lie."""
    ends = as_array(handle.rank_prefix)[:, rank].tolist()
    return [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]


def _add_weights(arrived: list[_Rows], total: Floats) -> None:
    total[:] = 0
    with np.errstate(all="ignore"):
        for tokens, (_, weights) in arrived:
            total[tokens] += weights


def _require_one_dispatch(
    lane: Lane, call: str, arrived: list[_Rows], expected: Iterable[Ints]
) -> None:
    for member, (got, _), wanted in zip(lane.members, arrived, expected, strict=True):
        if not np.array_equal(got, wanted):
            sends = "those of other tokens" if len(got) == len(wanted) else len(got)
            raise misuse(
                f"mismatch: in {call}, rank {lane.members[lane.id]}'s handle expects "
                f"{len(wanted)} rows from rank {member}, which sends {sends}\n"
                "  fix: pass every rank's handle from one and the same dispatch, unchanged"
            )
