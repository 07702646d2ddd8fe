"""Dispatch and combine, as a program calls them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

import quant
import ranks
from moecomm._arrays import Array, Floats, Ints
from moecomm._exchange.agreement import require_same_spec
from moecomm._exchange.arguments import Arguments
from moecomm._exchange.packing import Packer
from moecomm._exchange.pending import Pending
from moecomm._protocols.lookup import is_built_in, protocol_for
from moecomm._transport.mailbox import Incoming, Outgoing
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import Rows, narrowed

Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class Dispatched:
    """The rows that reached a rank: one for each (token, expert) pair, with no padding,
    sorted by (slot, source rank, token).

    Attributes:
        experts: The expert in each of this rank's slots. Shared experts are numbered after all
            other ids.
        counts: The rows in each slot.
        source: [rows, 3], each row's (rank, token, k). For shared expert j, k is `top_k + j`.
    """

    experts: Ints
    counts: Ints
    source: Ints
    _rows: Rows = field(repr=False)
    _dtype: np.dtype[Any] = field(repr=False)

    @property
    def quantized(self) -> quant.Quantized | None:
        """The rows as they travelled, or None without `quant`."""
        return self._rows if isinstance(self._rows, quant.Quantized) else None

    @cached_property
    def x(self) -> Array:
        """[rows, hidden] in the spec's dtype, dequantised on first use. Smoothing stays in."""
        return narrowed(self._rows, self._dtype)


@dataclass(frozen=True)
class _OpenRound:
    outgoing: Outgoing
    incoming: Incoming
    dispatched: Dispatched


class Exchange:
    """Sends tokens to their experts' ranks, and the results back, for any number of rounds.

    Making one is collective. Calls alternate: `dispatch`, then `combine`. Either can be made in
    two halves, a start and its `finish`, with other work between them. A call that raises
    `InputError` has sent nothing, and can be made again.

    Attributes:
        spec: The sizes and formats that it was made with.
        experts: The expert in each of this rank's slots.
    """

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, *, name: str = "moe") -> None:
        self.spec = spec
        self._rank = rank
        self._packer = Packer(spec, rank.size, rank.id)
        protocol = protocol_for(spec)
        self._arguments = Arguments(rank.id, spec)
        require_same_spec(rank, spec, protocol, name)
        self._protocol = protocol(rank, spec, name)
        # The built-in protocols are done with the rows once they have sent. Another may keep them.
        self._may_read_late = not is_built_in(protocol)
        self._open: _OpenRound | None = None
        self._unfinished: str | None = None  # the start whose finish is still to come
        self.experts = self._packer.slots.experts_of(rank.id)

    def dispatch(
        self,
        x: Rows,
        expert_ids: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        smooth: Floats | None = None,
    ) -> Dispatched:
        """Sends each token to its experts, and returns the rows for this rank's.

        Args:
            x: [tokens, hidden] in the spec's dtype. Ranks may hold different numbers, or none.
                A `quant.Quantized` in the spec's format travels as it is.
            expert_ids: [tokens, top_k] integers; -1 names no expert.
            weights: [tokens, top_k]. Give them here or to `combine`.
            smooth: float32 [num_experts, hidden], multiplied in before int8 or int4 quantisation.
                Shared experts have rows too, which come first.
        """
        self._require_dispatch_is_next("dispatch")
        with self._rank.phase("dispatch"):
            outgoing = self._prepare(x, expert_ids, weights, smooth)
            self._protocol.send_dispatch(outgoing)
            return self._receive_dispatch(outgoing)

    def start_dispatch(
        self,
        x: Rows,
        expert_ids: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        smooth: Floats | None = None,
    ) -> Pending[Dispatched]:
        """The first half of `dispatch`, with its arguments: sends, and waits for no other rank.

        The caller may change its arrays once this has returned. The exchange takes no other call
        until the result's `finish`.
        """
        self._require_dispatch_is_next("start_dispatch")
        with self._rank.phase("dispatch"):
            outgoing = self._prepare(x, expert_ids, weights, smooth)
            if self._may_read_late:
                codes, scales = outgoing.codes.copy(), outgoing.scales.copy()
                outgoing = replace(outgoing, codes=codes, scales=scales)
            self._protocol.send_dispatch(outgoing)
        return self._pending("dispatch", lambda: self._receive_dispatch(outgoing))

    def combine(
        self,
        y: Array,
        got: Dispatched,
        weights: ArrayLike | None = None,
        *,
        shared: Array | None = None,
    ) -> Array:
        """Returns each result to its token, and gives this rank's tokens' sums, [tokens, hidden].

        The sum is in float32: in order of k, then the shared experts, then `shared`. It is rounded
        once.

        Args:
            y: [rows, hidden] in the spec's dtype, one for each row of `got`.
            got: What the last `dispatch` returned.
            weights: [tokens, top_k], unless `dispatch` had them.
            shared: [tokens, hidden] in the spec's dtype, added unweighted.
        """
        opened, factors = self._prepare_combine("combine", y, got, weights, shared)
        with self._rank.phase("combine"):
            self._protocol.send_combine(y, opened.incoming)
            return self._receive_combine(opened.outgoing, factors, shared)

    def start_combine(
        self,
        y: Array,
        got: Dispatched,
        weights: ArrayLike | None = None,
        *,
        shared: Array | None = None,
    ) -> Pending[Array]:
        """The first half of `combine`, with its arguments: sends, and waits for no other rank.

        The caller may change its arrays once this has returned. The exchange takes no other call
        until the result's `finish`.
        """
        opened, factors = self._prepare_combine("start_combine", y, got, weights, shared)
        outgoing = opened.outgoing
        with self._rank.phase("combine"):
            kept = None if shared is None else shared.copy()
            self._protocol.send_combine(y.copy() if self._may_read_late else y, opened.incoming)
        return self._pending("combine", lambda: self._receive_combine(outgoing, factors, kept))

    def _pending(self, phase: str, receive: Callable[[], Result]) -> Pending[Result]:
        def finish() -> Result:
            with self._rank.phase(phase):
                result = receive()
            self._unfinished = None
            return result

        self._unfinished = f"start_{phase}"
        return Pending(self._rank.id, self._unfinished, finish)

    def _receive_dispatch(self, outgoing: Outgoing) -> Dispatched:
        incoming = self._protocol.receive_dispatch()
        dispatched = Dispatched(
            self.experts.copy(),
            incoming.counts[: len(self.experts)].copy(),
            np.column_stack([incoming.sources, *np.divmod(incoming.pairs, self.spec.terms)]),
            self._packer.wire.decode(incoming.codes, incoming.scales),
            self.spec.dtype,
        )
        self._open = _OpenRound(outgoing, incoming, dispatched)
        return dispatched

    def _receive_combine(self, outgoing: Outgoing, weights: Floats, shared: Array | None) -> Array:
        out = self._protocol.receive_combine(outgoing, weights, shared)
        self._protocol.round += 1
        self._open = None
        return out

    def _require_nothing_pending(self, call: str) -> None:
        if self._unfinished:
            raise self._arguments.error(
                f"{call} follows an unfinished {self._unfinished}, but an Exchange has one call "
                "pending at most: call its finish() first, or overlap with a second Exchange"
            )

    def _require_dispatch_is_next(self, call: str) -> None:
        self._require_nothing_pending(call)
        if self._open:
            raise self._arguments.error(
                f"{call} follows dispatch, but calls alternate: call combine first"
            )

    def _prepare_combine(
        self, call: str, y: Array, got: Dispatched, weights: ArrayLike | None, shared: Array | None
    ) -> tuple[_OpenRound, Floats]:
        """Checks the call, and gives the round that it answers and the weights of its sum."""
        self._require_nothing_pending(call)
        if not self._open:
            raise self._arguments.error(
                f"{call} has no dispatch to answer: calls alternate, dispatch first"
            )
        if isinstance(got, Pending):
            raise self._arguments.error(
                "got is a Pending, not its rows: pass what its finish() returned"
            )
        outgoing, incoming = self._open.outgoing, self._open.incoming
        if got is not self._open.dispatched:
            raise self._arguments.error(
                "got is not from this exchange's last dispatch: pass that result"
            )
        tokens = len(outgoing.expert_ids)
        self._arguments.require_rows("y", y, len(incoming.pairs))
        if shared is not None:
            self._arguments.require_rows("shared", shared, tokens)
        if (weights is None) == (outgoing.weights is None):
            calls = "neither dispatch nor" if weights is None else "both dispatch and"
            raise self._arguments.error(
                f"weights went to {calls} combine: give them to exactly one"
            )
        if outgoing.weights is not None:
            return self._open, outgoing.weights
        assert weights is not None
        return self._open, self._packer.with_shared(self._arguments.weights(weights, tokens), 1)

    def _prepare(
        self, x: Rows, expert_ids: ArrayLike, weights: ArrayLike | None, smooth: Floats | None
    ) -> Outgoing:
        chosen, factors = self._arguments.of_dispatch(x, expert_ids, weights, smooth)
        return self._packer.pack(x, chosen, factors, smooth)
