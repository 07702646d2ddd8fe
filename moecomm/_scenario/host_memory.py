"""How much of this machine's memory a run takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moecomm._model.model import Model
from moecomm._protocols import PROTOCOLS, protocol_class
from moecomm._transport.mailbox import INDEX, region_rows
from moecomm._transport.relay import Relays, label_type
from moecomm._transport.routing import NO_EXPERT, Slots
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import Wire

_HALVES = 2
_SIGNAL_BYTES = 4
_ROUTER_BYTES = 8  # it scores in float64
_NARROW_BYTES = 2
_TOKEN_BYTES = 14  # measured, for an element in all its forms: as made, narrowed, sent and summed


@dataclass(frozen=True)
class HostBytes:
    """Over all ranks, without the Python processes themselves or the simulator.

    Attributes:
        windows: Windows and signals. Exact for a built-in protocol; a user's own is taken to need
            what the nearest built-in one does.
        weights: Routers and experts, in the spec's format.
        working: An estimate of the arrays that live during a round.
    """

    windows: int
    weights: int
    working: int

    @property
    def total(self) -> int:
        return self.windows + self.weights + self.working


def host_bytes(
    model: Model, spec: ExchangeSpec, nodes: Sequence[int], *, exchange_only: bool
) -> HostBytes:
    """`nodes[r]` is rank r's node."""
    size, slots = len(nodes), Slots(spec, len(nodes))
    weights = size * model.num_experts * model.hidden * _ROUTER_BYTES
    if not exchange_only:
        held = int(np.count_nonzero(slots.experts != NO_EXPERT))
        weights += held * _expert_bytes(spec, model.width)
        weights += size * _expert_bytes(spec, model.shared_width)
    return HostBytes(
        windows=size * _window_bytes(spec, slots, nodes),
        weights=weights,
        working=size * _working_bytes(spec),
    )


def _window_bytes(spec: ExchangeSpec, slots: Slots, nodes: Sequence[int]) -> int:
    size, tokens, protocol = len(nodes), spec.max_tokens, protocol_class(spec.protocol)
    row, result = row_bytes(spec, spec.hidden), spec.hidden * _NARROW_BYTES
    region = region_rows(spec, slots) * (row + INDEX.itemsize) + slots.per_rank * INDEX.itemsize
    mailbox, results = _HALVES * size * region, tokens * spec.top_k * result
    if issubclass(protocol, PROTOCOLS["flags"]):
        return mailbox + results + (_HALVES * size + tokens * spec.top_k) * _SIGNAL_BYTES
    counters = (_HALVES + tokens) * _SIGNAL_BYTES
    if not protocol.sums_by_node:
        return mailbox + results + counters
    served = Relays(nodes).most_served
    labelled = Wire(spec.quant, spec.hidden, spec.dtype).code_bytes + label_type(spec).itemsize
    crossing = _HALVES * served * (tokens * labelled + INDEX.itemsize)
    sums = tokens * len(set(nodes)) * result
    relay_counters = (_HALVES + served * tokens) * _SIGNAL_BYTES
    return int(mailbox + crossing + served * results + sums + counters + relay_counters)


def _expert_bytes(spec: ExchangeSpec, width: int) -> int:
    if not width:
        return 0
    even_width = width + width % 2  # the 4-bit formats have no odd rows
    return 2 * width * row_bytes(spec, spec.hidden) + spec.hidden * row_bytes(spec, even_width)


def _working_bytes(spec: ExchangeSpec) -> int:
    """The tokens, and each row as received and as answered. Experts work on a few at a time."""
    row = row_bytes(spec, spec.hidden) + spec.hidden * _NARROW_BYTES
    return spec.max_tokens * (spec.hidden * _TOKEN_BYTES + spec.top_k * row)


def row_bytes(spec: ExchangeSpec, elements: int) -> int:
    wire = Wire(spec.quant, elements, spec.dtype)
    return int(wire.code_bytes + wire.scale_bytes)
