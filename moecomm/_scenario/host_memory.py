"""How much of this machine's memory a run takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moecomm._exchange.micro_batches import spec_of_one
from moecomm._layer.expert_checks import expert_format
from moecomm._model.model import Model
from moecomm._protocols.lookup import allocations_of
from moecomm._transport.routing import NO_EXPERT, Slots
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import combine_wire, dispatch_wire, wire_of

_ROUTER_BYTES = 8  # it scores in float64
_TOKEN_BYTES = 14  # measured, for an element in all its forms: as made, narrowed, sent and summed


@dataclass(frozen=True)
class HostBytes:
    """Over all ranks, without the Python processes themselves or the simulator.

    Attributes:
        windows: Windows and signals. Exact for a built-in protocol; a user's own is taken to need
            what the nearest built-in one does.
        weights: Routers, and experts in their format.
        working: An estimate of the arrays that live during a round.
    """

    windows: int
    weights: int
    working: int

    @property
    def total(self) -> int:
        return self.windows + self.weights + self.working


def host_bytes(
    model: Model,
    spec: ExchangeSpec,
    nodes: Sequence[int],
    *,
    exchange_only: bool,
    expert_quant: str | None = None,
    micro_batches: int = 1,
) -> HostBytes:
    """`nodes[r]` is rank r's node."""
    size, slots = len(nodes), Slots(spec, len(nodes))
    weights = size * model.num_ids * model.hidden * _ROUTER_BYTES
    if not exchange_only:
        format = expert_format(spec.quant, expert_quant)
        held = int(np.count_nonzero(slots.experts[spec.shared_ranks :] != NO_EXPERT))
        weights += held * expert_bytes(spec, format, model.width)
        weights += (spec.shared_ranks or size) * expert_bytes(spec, format, model.shared_width)
    allocated = allocations_of(spec_of_one(spec, micro_batches), nodes)
    return HostBytes(
        windows=size * micro_batches * allocated.bytes,
        weights=weights,
        working=size * _working_bytes(spec),
    )


def expert_bytes(spec: ExchangeSpec, format: str, width: int) -> int:
    if not width:
        return 0
    even_width = width + width % 2  # the 4-bit formats have no odd rows
    down_row = wire_of(format, even_width, spec.dtype).row_bytes
    up_row = wire_of(format, spec.hidden, spec.dtype).row_bytes
    return 2 * width * up_row + spec.hidden * down_row


def _working_bytes(spec: ExchangeSpec) -> int:
    """The tokens, and each row as received and as answered. Experts work on a few at a time."""
    row = dispatch_wire(spec).row_bytes + combine_wire(spec).row_bytes
    return spec.max_tokens * (spec.hidden * _TOKEN_BYTES + spec.terms * row)
