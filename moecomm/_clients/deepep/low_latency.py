"""Low-latency mode: a row for each (token, expert) pair, packed by expert, and a weighted sum."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from moecomm._arrays import Array, Ints, joined_ranges, starts_of
from moecomm._clients.calls.lanes import Lane, Term
from moecomm._clients.calls.routed import Arrived, Routed
from moecomm._clients.deepep import fp8
from moecomm._clients.deepep.low_latency_checks import Sizes
from moecomm._clients.deepep.returned import NO_ROW, add_up
from moecomm._clients.misuse import misuse, with_client_line
from moecomm._clients.tensors import as_array, unwritten
from moecomm._plan.libraries.deepep_sizes import MOST_LOW_LATENCY_TOP_K
from moecomm._transport.routing import NO_EXPERT
from moecomm._transport.spec import ExchangeSpec

DISPATCH, COMBINE = "low_latency_dispatch", "low_latency_combine"
_COUNT_BITS = 32  # of a word of layout_range, below the first row


class Packed(NamedTuple):
    """Dispatch's outputs, in which each expert's rows come first, sorted by (source, token)."""

    x: torch.Tensor
    scales: torch.Tensor | None
    count: torch.Tensor
    src_info: torch.Tensor
    layout_range: torch.Tensor


class _Results(NamedTuple):
    """What one rank's experts return to another rank."""

    rows: Array
    experts: Ints
    tokens: Ints


def start_dispatch(
    lane: Lane,
    sizes: Sizes,
    x: torch.Tensor,
    topk_idx: torch.Tensor,
    *,
    use_fp8: bool,
    round_scale: bool,
    use_ue8m0: bool,
    totals: torch.Tensor | None,
    waits: torch.Tensor | None,
) -> tuple[Packed, Callable[[], None]]:
    """Sends. It gives the outputs unwritten, and the second half, which writes them."""
    spec = _spec(sizes)
    routed = Routed(lane, spec)
    route = routed.route(_widened(as_array(topk_idx)))
    parts = fp8.encoded(as_array(x), round_scale, use_ue8m0) if use_fp8 else [as_array(x)]
    sent = [part[route.pairs // spec.terms] for part in parts]
    terms = sizes.terms | {"use_fp8": Term(bool(use_fp8)), "use_ue8m0": Term(bool(use_ue8m0))}
    receive = routed.start_sending(DISPATCH, route, sent, terms=terms)
    packed = Packed(
        unwritten(sizes.packed, torch.float8_e4m3fn if use_fp8 else torch.bfloat16),
        fp8.unwritten_scales(sizes.packed, use_ue8m0) if use_fp8 else None,
        unwritten((sizes.local_experts,), torch.int32),
        unwritten(sizes.packed[:2], torch.int32),
        unwritten((sizes.local_experts, sizes.ranks), torch.int64),
    )

    def finish() -> None:
        _pack(_timed(receive, waits), packed)
        if totals is not None:
            as_array(totals)[:] += as_array(packed.count)

    return packed, finish


def _spec(sizes: Sizes) -> ExchangeSpec:
    return ExchangeSpec(
        num_experts=sizes.experts,
        hidden=sizes.hidden,
        max_tokens=sizes.tokens,
        top_k=MOST_LOW_LATENCY_TOP_K,
        zero_experts=MOST_LOW_LATENCY_TOP_K,  # which no id names: they let top_k pass num_experts
    )


def _widened(ids: Ints) -> Ints:
    """To one width, since ranks need not agree on top-k. Any negative id is no expert."""
    spare = MOST_LOW_LATENCY_TOP_K - ids.shape[1]
    return np.pad(np.maximum(ids, NO_EXPERT), ((0, 0), (0, spare)), constant_values=NO_EXPERT)


def _pack(arrived: Arrived, packed: Packed) -> None:
    (rows, *scales), origins, cells = arrived
    counts = cells.sum(axis=1)
    places = _places(np.zeros_like(counts), counts)
    as_array(packed.x)[places] = rows
    if scales:
        as_array(packed.scales)[places] = scales[0]
    as_array(packed.src_info)[places] = origins[:, 1]
    as_array(packed.count)[:] = counts
    as_array(packed.layout_range)[:] = starts_of(cells) << _COUNT_BITS | cells


def _places(starts: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """The index of a run of rows in each expert."""
    return np.repeat(np.arange(len(counts)), counts), joined_ranges(starts, counts)


def start_combine(
    lane: Lane,
    sizes: Sizes,
    x: torch.Tensor,
    topk_idx: torch.Tensor,
    topk_weights: torch.Tensor,
    *,
    src_info: torch.Tensor,
    layout_range: torch.Tensor,
    out: torch.Tensor,
    waits: torch.Tensor | None,
) -> Callable[[], None]:
    """Sends. The second half writes `out`, and only then reads ids and weights, as a device does.

    Every row goes back, and the ids pick among them: they may be masked, or in another order.
    """
    rows, tokens, first_expert = as_array(x), as_array(src_info), lane.id * sizes.local_experts
    parcels = []
    for ranges in as_array(layout_range).T:
        places = _places(*np.divmod(ranges, 1 << _COUNT_BITS))
        parcels.append(_Results(rows[places], first_expert + places[0], tokens[places]))
    receive, call = lane.start(COMBINE, parcels, sizes.terms), with_client_line(COMBINE)
    as_array(out).view(np.int16)[:] = -1

    def finish() -> None:
        rows, experts, tokens = map(np.concatenate, zip(*_timed(receive, waits), strict=True))
        table = np.full((sizes.experts, sizes.tokens), NO_ROW)
        table[experts, tokens] = np.arange(len(rows))
        ids = as_array(topk_idx)
        chosen = np.where(ids < 0, NO_ROW, table[np.maximum(ids, 0), np.arange(len(ids))[:, None]])
        if (missing := np.argwhere((ids >= 0) & (chosen == NO_ROW))).size:
            token, k = missing[0]
            owner = lane.members[ids[token, k] // sizes.local_experts]
            raise misuse(
                f"mismatch: in {call}, rank {lane.members[lane.id]}'s topk_idx names "
                f"expert {ids[token, k]} for token {token}, but rank {owner} returns no such row\n"
                "  fix: give combine the ids and the handle of the dispatch that it answers; "
                "an id may only change to -1"
            )
        as_array(out)[:] = add_up(rows, chosen, as_array(topk_weights)) if ids.size else 0

    return finish


def _timed(receive: Callable[[], Any], waits: torch.Tensor | None) -> Any:
    """All letters are awaited together, so each source is charged the whole wait."""
    start = time.perf_counter_ns()
    received = receive()
    if waits is not None:
        as_array(waits)[:] += time.perf_counter_ns() - start
    return received
