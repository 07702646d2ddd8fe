"""What CANN's dispatch_v2 and combine_v2 ask of an Ascend A3, by their documentation."""

from dataclasses import dataclass

from moecomm._exchange.routing import Slots
from moecomm._exchange.spec import ExchangeSpec
from moecomm._protocols import protocol_class

_MIB = 1 << 20
_INT32_END = 1 << 31
_MOST = {
    "fullmesh_v1": {"ranks": 768, "tokens a rank": 512, "expert slots": 1024},
    "hierarchy": {"ranks": 256, "tokens a rank": 256, "expert slots": 512},
}


@dataclass(frozen=True)
class DeviceWindow:
    """One rank's window.

    Attributes:
        algorithm: The operators' `comm_alg`, which picks the formula.
        warnings: Byte offsets that overflow.
        notes: Sizes that the operators do not accept.
    """

    algorithm: str
    bytes: int
    warnings: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def hccl_buffsize_mib(self) -> int:
        """The next whole MiB above: for exactly 608 MiB, the operator asks for 609."""
        return self.bytes // _MIB + 1


def device_window(spec: ExchangeSpec, ranks: int) -> DeviceWindow:
    """The formulas count two bytes an element in every wire format, and no shared expert,
    since one that has no ranks of its own is never sent a token.
    """
    slots, tokens, row = ranks * Slots(spec, ranks).per_rank, spec.max_tokens, 2 * spec.hidden
    if protocol_class(spec.protocol).sums_by_node:
        algorithm = "hierarchy"
        size = slots * tokens * (row + 16 * _up(spec.top_k, 8)) + 404 * _MIB
    else:
        algorithm = "fullmesh_v1"
        dispatch = slots * tokens * _up(_up(row, 32) + 64, 512)
        combine = spec.top_k * tokens * _up(row, 512)
        size = 2 * (dispatch + combine)
    sizes = {"ranks": ranks, "tokens a rank": tokens, "expert slots": slots}
    return DeviceWindow(algorithm, size, _overflows(size, ranks), _refusals(algorithm, sizes))


def _overflows(size: int, ranks: int) -> tuple[str, ...]:
    if size <= _INT32_END:
        return ()
    return (
        f"at -n {ranks}, byte offsets in the window reach {size - 1:,}, past 2^31: "
        "use 64-bit offsets, or fewer tokens",
    )


def _refusals(algorithm: str, sizes: dict[str, int]) -> tuple[str, ...]:
    passed = [f"{most:,} {what}" for what, most in _MOST[algorithm].items() if sizes[what] > most]
    if not passed:
        return ()
    return (f"Ascend's {algorithm} operators take at most {' and '.join(passed)}",)


def _up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
