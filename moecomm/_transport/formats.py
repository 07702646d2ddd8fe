"""The wire formats, as data. A new format is one entry here.

This module imports nothing heavy, since `--help` lists the names.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Format(NamedTuple):
    """How rows are quantised, and the most that this can change them.

    Attributes:
        quantizer: The function of `quant` that makes it, or None to send the tokens as they are.
        element: That function's `format`.
        options: Its other keywords, which the fused norm gets too.
        block: Elements that share a scale, or None for a whole row.
        worst_error: The largest error, as a share of the block's largest magnitude. It is half the
            widest step or, for MX, what the top of a block loses when it saturates.
        gross_error: A layer's relative error above this is told beside the verdict. It is more than
            the format costs on seeded tokens, or on a real layer.
        least_magnitude: A block's largest magnitude counts as at least this.
        takes_smoothing: Whether the quantiser takes `smooth` and `group_index`.
        is_mx: Whether the fused norm can give it.
    """

    quantizer: str | None = None
    element: str = ""
    options: Mapping[str, Any] = {}
    bits: int = 16
    block: int | None = None
    worst_error: float = 0.0
    gross_error: float = 0.05
    least_magnitude: float = 0.0
    takes_smoothing: bool = False
    is_mx: bool = False

    def can_pack(self, elements: int) -> bool:
        """Whether a row fills whole bytes."""
        return elements * self.bits % 8 == 0


def _integers(element: str, *, bits: int, gross_error: float) -> Format:
    largest = 2 ** (bits - 1) - 1
    return Format(
        "dynamic_quant",
        element,
        bits=bits,
        worst_error=0.5 / largest,
        gross_error=gross_error,
        takes_smoothing=True,
    )


def _block_fp8(element: str, *, block: int, worst_error: float, gross_error: float) -> Format:
    return Format(
        "block_quant",
        element,
        options={"block": block},
        bits=8,
        block=block,
        worst_error=worst_error,
        gross_error=gross_error,
        least_magnitude=1e-4,
    )


def _mx(element: str, *, bits: int, worst_error: float, gross_error: float) -> Format:
    return Format(
        "mx_quant",
        element,
        bits=bits,
        block=32,
        worst_error=worst_error,
        gross_error=gross_error,
        is_mx=True,
    )


FORMATS = {
    "none": Format(),
    "int8": _integers("int8", bits=8, gross_error=0.2),
    "int4": _integers("int4", bits=4, gross_error=0.75),
    "fp8": _block_fp8("e4m3", block=128, worst_error=16 / 448, gross_error=0.2),
    "mxfp8": _mx("e4m3", bits=8, worst_error=1 / 8, gross_error=0.2),
    "mxfp8-e5m2": _mx("e5m2", bits=8, worst_error=1 / 8, gross_error=0.3),
    "mxfp4": _mx("e2m1", bits=4, worst_error=1 / 4, gross_error=0.5),
    "mxfp4-e1m2": _mx("e1m2", bits=4, worst_error=1 / 8, gross_error=0.5),
}


def gross_error(wire: str, experts: str | None) -> float:
    """That of the coarser format. `experts` is None if no expert runs."""
    return max(FORMATS[name].gross_error for name in (wire, experts or wire))
