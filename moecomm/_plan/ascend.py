"""What CANN's dispatch_v2 and combine_v2 ask of an Ascend A3."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from moecomm._arrays import rounded_up
from moecomm._protocols.lookup import protocol_name
from moecomm._transport.routing import NO_EXPERT, Slots
from moecomm._transport.spec import ExchangeSpec

_MIB = 1 << 20
_INT32_END = 1 << 31
A3_FORMATS = ("none", "int8")  # what its dispatch and its combine can send


@dataclass(frozen=True)
class _Accepted:
    """The sizes that one algorithm takes. `slots` is over all ranks."""

    ranks: range
    tokens: range
    slots: range
    hidden: range = range(1024, 8192 + 1)
    top_k: range = range(1, 16 + 1)


_ACCEPTED = {
    "fullmesh_v1": _Accepted(
        ranks=range(2, 768 + 1), tokens=range(1, 512 + 1), slots=range(1, 1024 + 1)
    ),
    "fullmesh_v2": _Accepted(
        ranks=range(2, 768 + 1),
        tokens=range(1, 256 + 1),
        slots=range(1, 1024 + 1),
        top_k=range(1, 12 + 1),
    ),
    "hierarchy": _Accepted(
        ranks=range(16, 256 + 1, 16), tokens=range(1, 256 + 1), slots=range(1, 512 + 1)
    ),
}


@dataclass(frozen=True)
class DeviceWindow:
    """One rank's window.

    Attributes:
        algorithm: The operators' `comm_alg`, which picks the formula.
        warnings: Byte offsets that overflow.
        limits: A sentence for each limit of the operators that is passed. If there is one, the
            operators run with no window at all, and `bytes` is only what the formula gives.
    """

    algorithm: str
    bytes: int
    warnings: tuple[str, ...]
    limits: tuple[str, ...]

    @property
    def hccl_buffsize_mib(self) -> int:
        """The next whole MiB above: for exactly 608 MiB, the operator asks for 609."""
        return self.bytes // _MIB + 1


def device_window(spec: ExchangeSpec, ranks: int, algorithm: str) -> DeviceWindow:
    """The formulas count two bytes an element in every wire format."""
    slots, tokens, row = Slots(spec, ranks), spec.max_tokens, 2 * spec.hidden
    if algorithm == "hierarchy":
        # The operator's own check, in its order of operations. Its manual asks for too little.
        label = 32 * (3 * (spec.top_k + 7) // 8) + 64
        size = slots.experts.size * tokens * (row + label) + 404 * _MIB
    else:
        # Of each block of 512 bytes, fullmesh_v2 keeps 32 for a flag.
        record, usable = rounded_up(row, 32) + 64, 480 if algorithm == "fullmesh_v2" else 512
        dispatch = slots.experts.size * tokens * math.ceil(record / usable) * 512
        combine = spec.terms * tokens * rounded_up(row, 512)
        size = 2 * (dispatch + combine)
    rules = _broken_rules(_ACCEPTED[algorithm], spec, slots)
    limits = tuple(f"Ascend's {algorithm} operators take {rule}" for rule in rules)
    return DeviceWindow(algorithm, size, _overflows(size, ranks, spec), limits)


def _overflows(size: int, ranks: int, spec: ExchangeSpec) -> tuple[str, ...]:
    if size <= _INT32_END:
        return ()
    return (
        f"at -n {ranks}, byte offsets in the window reach {size - 1:,}, past 2^31, with protocol "
        f"{protocol_name(spec.protocol)}: use 64-bit offsets, or fewer tokens",
    )


def _broken_rules(accepted: _Accepted, spec: ExchangeSpec, slots: Slots) -> Iterator[str]:
    ranks, routed = len(slots.experts), slots.experts[spec.shared_ranks :]
    for size, allowed, what in (
        (ranks, accepted.ranks, "ranks"),
        (spec.max_tokens, accepted.tokens, "tokens a rank"),
        (spec.hidden, accepted.hidden, "elements a token (the hidden size)"),
        (spec.top_k, accepted.top_k, "experts a token (top-k)"),
        (routed.size, accepted.slots, "expert slots"),
        (spec.shared_experts, range(4 + 1), "shared experts"),
    ):
        if size > allowed[-1]:
            yield f"at most {allowed[-1]:,} {what}, not {size:,}"
        elif size < allowed[0]:
            yield f"{allowed[0]:,} to {allowed[-1]:,} {what}, not {size:,}"
        elif size not in allowed:
            yield f"a multiple of {allowed.step} {what}, not {size:,}"
    if empty := np.count_nonzero(routed == NO_EXPERT):
        yield (
            f"equally many experts on each rank, but {routed.size - empty:,} experts do "
            f"not divide over {len(routed):,} ranks: add --spare {empty}"
        )
