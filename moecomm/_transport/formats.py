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
        least_share: It also counts as at least this share of its row's largest magnitude.
        most_magnitude: Past this the quantiser overflows float32, and promises nothing.
        experts: For a format that the matmuls refuse, the one that the experts use behind it.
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
    least_share: float = 0.0
    most_magnitude: float = float("inf")
    experts: str | None = None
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


def _asymmetric(element: str, *, bits: int, gross_error: float) -> Format:
    steps = 2**bits - 1  # which span at most twice the largest magnitude
    return _integers(element, bits=bits, gross_error=gross_error)._replace(
        options={"symmetric": False},
        worst_error=1 / steps,
        least_magnitude=1e-12 * steps / 2,  # the scale is never below 1e-12
        most_magnitude=1e26,  # the offset of a constant row is its value over that scale
        experts="int8",  # int4 would round the rows coarsely a second time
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
    "int8-asym": _asymmetric("int8", bits=8, gross_error=0.2),
    "int4-asym": _asymmetric("int4", bits=4, gross_error=0.75),
    "fp8-token": Format("dynamic_quant", "e4m3", bits=8, worst_error=16 / 448, gross_error=0.2),
    "fp8": _block_fp8("e4m3", block=128, worst_error=16 / 448, gross_error=0.2),
    "mxfp8": _mx("e4m3", bits=8, worst_error=1 / 8, gross_error=0.2),
    "mxfp8-e5m2": _mx("e5m2", bits=8, worst_error=1 / 8, gross_error=0.3),
    "mxfp4": _mx("e2m1", bits=4, worst_error=1 / 4, gross_error=0.5),
    "mxfp4-e1m2": _mx("e1m2", bits=4, worst_error=1 / 8, gross_error=0.5),
    "nvfp4": Format(
        "nvfp4_quant",
        "e2m1",
        bits=4,
        block=16,
        worst_error=1 / 6 * 17 / 16,  # a block's scale may itself be rounded up by 1/16
        gross_error=0.5,
        least_share=2**-6 / 448,  # the range of those scales
    ),
}

# Combine's int8 is not dispatch's: it has a 16-bit scale for each 8 elements.
COMBINE_FORMATS = {
    "none": FORMATS["none"],
    "int8": Format(
        "block_quant",
        "int8",
        options={"block": 8},
        bits=8,
        block=8,
        worst_error=(0.5 + 2**-5) / 127 + 2**-8,  # codes pass through float16; scales are rounded
        gross_error=0.2,
        least_magnitude=127 * 2**-14,  # below this, a float16 scale is subnormal
    ),
    "mxfp8": FORMATS["mxfp8"],
    "mxfp8-e5m2": FORMATS["mxfp8-e5m2"],
}


def gross_error(dispatch: str, experts: str | None, combine: str = "none") -> float:
    """That of the coarsest format. `experts` is None if no expert runs."""
    formats = FORMATS[dispatch], FORMATS[experts or dispatch], COMBINE_FORMATS[combine]
    return max(format.gross_error for format in formats)
