"""What CANN's dispatch_v2 and combine_v2 ask of an Ascend A3 or A2."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moecomm._arrays import rounded_up
from moecomm._plan.libraries.buffer import Buffer, most_rows, outside, uneven, without_shared_ranks
from moecomm._protocols.lookup import protocol_name
from moecomm._protocols.traffic import DirectTraffic
from moecomm._units import MIB

_INT32_END = 1 << 31
_MOST_A3_SLOTS = 2048  # L * W, in which a shared rank counts as many slots as any other
CANN_FORMATS = ("none", "int8")  # what dispatch and combine can send before the A5


@dataclass(frozen=True)
class _Accepted:
    """The sizes that one algorithm takes. `slots` is over all ranks."""

    ranks: Sequence[int]
    tokens: range
    slots: range
    hidden: range = range(1024, 8192 + 1)
    top_k: range = range(1, 16 + 1)


_A3 = {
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
_A2 = {
    "fullmesh": _Accepted(
        ranks=(*range(2, 8 + 1), 16, 32, 64, 128, 256),
        tokens=range(1, 256 + 1),
        slots=range(1, 1024 + 1),
        hidden=range(32, 7168 + 1, 32),
    ),
    "hierarchy": _Accepted(
        ranks=(16, 32, 64),
        tokens=range(1, 512 + 1),
        slots=range(1, 1024 + 1),
        hidden=range(32, 10240 + 1, 32),
    ),
}
MOST_SLOTS = max(accepted.slots[-1] for accepted in (*_A3.values(), *_A2.values()))


def a3_window(traffic: DirectTraffic) -> Buffer:
    """The formulas count two bytes an element in every wire format, here and on the A2."""
    spec, slots, algorithm = traffic.spec, traffic.slots, traffic.ascend_algorithm
    tokens, row = spec.max_tokens, 2 * spec.hidden
    if algorithm == "hierarchy":
        # The operator's own check, in its order of operations. Its manual asks for too little.
        label = 32 * (3 * (spec.top_k + 7) // 8) + 64
        size = slots.experts.size * tokens * (row + label) + 404 * MIB
    else:
        # Of each block of 512 bytes, fullmesh_v2 keeps 32 for a flag.
        record, usable = rounded_up(row, 32) + 64, 480 if algorithm == "fullmesh_v2" else 512
        dispatch = slots.experts.size * tokens * math.ceil(record / usable) * 512
        combine = spec.terms * tokens * rounded_up(row, 512)
        size = 2 * (dispatch + combine)
    rules = [*_broken_rules(_A3[algorithm], traffic), *_too_many_shared_slots(traffic)]
    return Buffer(
        library="cann-a3",
        formula=algorithm,
        bytes=size,
        worst_case_rows=most_rows(spec, slots),
        served_by=_served_by(algorithm, _A3[algorithm], tokens, "all-to-all"),
        limits=[f"Ascend's {algorithm} operators take {rule}" for rule in rules],
        warnings=[*_overflows(size, traffic)],
        notes=[] if traffic.ascend_does_it else [_nearest(traffic, algorithm)],
    )


def a2_window(traffic: DirectTraffic) -> Buffer:
    spec, slots = traffic.spec, traffic.slots
    if traffic.ascend_algorithm == "hierarchy":
        record = 2 * spec.hidden + 16 * rounded_up(spec.top_k, 8)
        regions = slots.experts.size + traffic.size // 4
        algorithm, size = (
            "hierarchy",
            regions * rounded_up(spec.max_tokens * record, 512) + 8 * MIB,
        )
    else:
        algorithm, size = "fullmesh", 2 * (most_rows(spec, slots) * 2 * spec.hidden + 2 * MIB)
    rules = [*_broken_rules(_A2[algorithm], traffic), *without_shared_ranks(spec)]
    does_it = traffic.ascend_does_it and traffic.ascend_algorithm != "fullmesh_v2"
    return Buffer(
        library="cann-a2",
        formula=algorithm,
        bytes=size,
        worst_case_rows=most_rows(spec, slots),
        served_by=_served_by(algorithm, _A2[algorithm], spec.max_tokens, "all-gather"),
        limits=[f"the A2's {algorithm} operators take {rule}" for rule in rules],
        warnings=[*_overflows(size, traffic)],
        notes=[] if does_it else [_nearest(traffic, algorithm)],
    )


def hccl_buffsize_mib(window: Buffer) -> int | None:
    """The next whole MiB above: for exactly 608 MiB, the operator asks for 609."""
    return window.bytes // MIB + 1 if window.library.startswith("cann") else None


def _served_by(algorithm: str, accepted: _Accepted, tokens: int, collective: str) -> str:
    if tokens <= (most := accepted.tokens[-1]):
        return f"dispatch_v2 and combine_v2, with {algorithm}"
    return (
        f"HCCL's {collective}, to which vllm-ascend turns for a prefill batch, or "
        f"{-(-tokens // most)} calls of dispatch_v2 and combine_v2 with up to {most} tokens each"
    )


def _nearest(traffic: DirectTraffic, algorithm: str) -> str:
    return (
        f"no algorithm of Ascend's dispatch_v2 does what {protocol_name(traffic.spec.protocol)} "
        f"does, so the window and its limits are those of {algorithm}"
    )


def _overflows(size: int, traffic: DirectTraffic) -> Iterator[str]:
    if size > _INT32_END:
        yield (
            f"at -n {traffic.size}, byte offsets in the window reach {size - 1:,}, past 2^31, with "
            f"protocol {protocol_name(traffic.spec.protocol)}: use 64-bit offsets, or fewer tokens"
        )


def _too_many_shared_slots(traffic: DirectTraffic) -> Iterator[str]:
    """Without shared ranks, the limit on expert slots is the lower one."""
    if traffic.spec.shared_ranks and (slots := traffic.slots.experts.size) > _MOST_A3_SLOTS:
        yield (
            f"at most {_MOST_A3_SLOTS:,} for the experts of one rank times all ranks, but these "
            f"are {slots:,}: use fewer shared ranks"
        )


def _broken_rules(accepted: _Accepted, traffic: DirectTraffic) -> Iterator[str]:
    spec, slots = traffic.spec, traffic.slots
    yield from outside(traffic.size, accepted.ranks, "ranks")
    yield from outside(spec.max_tokens, accepted.tokens, "tokens a rank")
    yield from outside(spec.hidden, accepted.hidden, "elements a token (the hidden size)")
    yield from outside(spec.top_k, accepted.top_k, "experts a token (top-k)")
    yield from outside(slots.experts[spec.shared_ranks :].size, accepted.slots, "expert slots")
    yield from uneven(spec, slots)
