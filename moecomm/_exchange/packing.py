"""From a rank's tokens and their choices to the rows that it sends."""

import numpy as np

import quant
from moecomm._arrays import Array, Bytes, Floats, Ints
from moecomm._transport.mailbox import Outgoing
from moecomm._transport.routing import Route, Slots, sent_ids
from moecomm._transport.spec import ExchangeSpec, id_count
from moecomm._transport.summing import Copies
from moecomm._transport.wire import Rows, dispatch_wire, narrowed, quantize

_SMOOTHED_AT_A_TIME = 1024  # experts: the most groups that `dynamic_quant` takes


class Packer:
    """Routes and quantises for one sender. The arguments must have been checked."""

    def __init__(self, spec: ExchangeSpec, size: int, sender: int) -> None:
        self.spec = spec
        self.slots = Slots(spec, size)
        self.wire = dispatch_wire(spec)
        self._sender = sender

    def pack(
        self, x: Rows, expert_ids: Ints, weights: Floats | None, smooth: Floats | None
    ) -> Outgoing:
        if weights is not None:
            weights = self.with_shared(weights, 1)
        ids = sent_ids(expert_ids, self.spec)
        route = self.slots.route(ids, self._sender)
        rows = route.pairs // self.spec.terms
        if isinstance(x, quant.Quantized):
            encoded = self.wire.encode(x)
        elif smooth is None:
            encoded = self.wire.encode(quantize(x, self.spec.quant))
        else:
            encoded, rows = self._smoothed(x[rows], route, smooth), np.arange(len(rows))
        return Outgoing(route, *encoded, rows, ids, weights, self.copies(x, expert_ids))

    def copies(self, x: Rows, expert_ids: Ints) -> Copies | None:
        spec = self.spec
        if not spec.copy_experts:
            return None
        chosen = self.with_shared(expert_ids >= spec.num_experts + spec.zero_experts, False)
        return Copies(chosen, narrowed(x, spec.dtype).copy())  # x may change before combine

    def with_shared(self, per_choice: Array, value: float) -> Array:
        """From [tokens, top_k] to [tokens, terms]."""
        if not self.spec.shared_experts:
            return per_choice
        return np.pad(per_choice, ((0, 0), (0, self.spec.shared_experts)), constant_values=value)

    def _smoothed(self, rows: Array, route: Route, smooth: Floats) -> tuple[Bytes, Bytes]:
        """The codes and scales of `rows`, which are in the order of `route.pairs`."""
        spec = self.spec
        used = np.flatnonzero(route.counts)
        if not len(used):
            return self.wire.encode(quantize(rows, spec.quant))
        experts, counts = self.slots.experts.flat[used], route.counts.flat[used]
        offsets = np.where(experts < spec.num_experts, spec.shared_experts, -id_count(spec))
        parts = []
        for first in range(0, len(used), _SMOOTHED_AT_A_TIME):
            some = slice(first, first + _SMOOTHED_AT_A_TIME)
            table, ends = smooth[experts[some] + offsets[some]], np.cumsum(counts[some])
            part, rows = rows[: ends[-1]], rows[ends[-1] :]
            quantized = quantize(part, spec.quant, smooth=table, group_index=ends)
            parts.append(self.wire.encode(quantized))
        codes, scales = map(np.concatenate, zip(*parts, strict=True))
        return codes, scales
