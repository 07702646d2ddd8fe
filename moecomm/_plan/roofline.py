"""The experts' time on a device: their arithmetic or their memory traffic, whichever is slower."""

from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Array, Ints
from moecomm._model.model import Model
from moecomm._plan.settings import PlanSettings
from moecomm._plan.timing import BYTES_PER_US_AT_1_GB_PER_S
from moecomm._plan.topology import Topology
from moecomm._scenario.host_memory import expert_bytes
from moecomm._transport.formats import FORMATS
from moecomm._transport.routing import NO_EXPERT, Slots
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import plain_wire, wire_of

_FLOPS_PER_US_AT_1_TFLOPS = 1e6
_FLOPS_A_WEIGHT = 2  # a multiplication and an addition
_MATRICES = 3  # gate, up and down


@dataclass(frozen=True, kw_only=True)
class ExpertsTime:
    """An estimate of one layer's experts, on the rank that takes longest.

    Attributes:
        time_is_estimate: Always true: nothing was measured.
        bound: What decides most of that time: "flops" or "memory".
    """

    time_us: float
    time_is_estimate: bool = True
    rank: int
    bound: str


class Roofline:
    """The topology must have `tflops` and `memory_gb_per_s`."""

    def __init__(
        self,
        model: Model,
        spec: ExchangeSpec,
        format: str,
        device: Topology,
        settings: PlanSettings,
    ) -> None:
        assert device.tflops and device.memory_gb_per_s
        self._model, self._spec, self._format = model, spec, format
        # Few devices multiply 4-bit elements any faster than 8-bit ones.
        tflops = device.tflops * (1 if FORMATS[format].bits == 16 else 2)
        self._flops_per_us = tflops * settings.flops_efficiency * _FLOPS_PER_US_AT_1_TFLOPS
        gb_per_s = device.memory_gb_per_s * settings.memory_efficiency
        self._bytes_per_us = gb_per_s * BYTES_PER_US_AT_1_GB_PER_S

    def time(self, slots: Slots, rows: Ints, expert_rows: Ints, tokens: Ints) -> ExpertsTime:
        """Of one batch: each rank's `rows` and own `tokens`, and each routed expert's rows."""
        model, first = self._model, self._spec.shared_ranks
        held = slots.experts[first:]
        in_use = np.count_nonzero((held != NO_EXPERT) & (expert_rows[held] > 0), axis=1)
        routed = np.pad(self._limits(model.width, rows[first:], in_use), ((0, 0), (first, 0)))
        shared_rows = np.where(np.arange(len(rows)) < first, rows, 0) if first else tokens
        # [kernel, limit, rank]: the routed and the shared experts run one after the other.
        limits = np.stack([routed, self._limits(model.shared_width, shared_rows, shared_rows > 0)])
        times = limits.max(axis=1).sum(axis=0)
        rank = int(times.argmax())
        _, limit = np.unravel_index(limits[..., rank].argmax(), (2, 2))
        return ExpertsTime(time_us=float(times[rank]), rank=rank, bound=("flops", "memory")[limit])

    def _limits(self, width: int, rows: Array, experts: Array) -> Array:
        """[2, ranks]: the time to multiply, and that to move each expert and each row once."""
        spec = self._spec
        row_bytes = wire_of(self._format, spec.hidden, spec.dtype).row_bytes
        row_bytes = row_bytes + plain_wire(spec).row_bytes if width else 0
        flops = rows * float(_FLOPS_A_WEIGHT * _MATRICES * spec.hidden * width)
        moved = experts * float(expert_bytes(spec, self._format, width)) + rows * row_bytes
        return np.stack([flops / self._flops_per_us, moved / self._bytes_per_us])
