"""Element formats, and how their codes are laid out in bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import frexp
from typing import TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from quant._arguments import one_of
from quant._arrays import UINT8, Array, DType


@dataclass(frozen=True, kw_only=True)
class Format:
    """An element format. Kernels read these fields and never branch on the name."""

    name: str
    bits: int
    highest: float
    storage: DType

    @property
    def lowest(self) -> float:
        raise NotImplementedError

    def decode(self, codes: Array) -> NDArray[np.float32]:
        """The value of each element before any scale, as a new array."""
        raise NotImplementedError

    def packed_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the codes of an array of this shape."""
        *leading, width = shape
        if width * self.bits % 8:
            raise ValueError(
                f"the last axis has {width} elements, but {self.name} packs two to a byte "
                "and needs an even number; pad it"
            )
        return (*leading, width * self.bits // 8)

    def pack(self, elements: Array) -> Array:
        """Lay out contiguous rows of one byte per element. The even element is the low nibble."""
        if self.bits == 8:
            return elements
        pairs: NDArray[np.uint16] = elements.view("<u2") & 0x0F0F
        pairs |= pairs >> 4
        return pairs.astype(self.storage)


@dataclass(frozen=True, kw_only=True)
class IntegerFormat(Format):
    """Two's complement."""

    @property
    def lowest(self) -> float:
        return -self.highest - 1

    def decode(self, codes: Array) -> NDArray[np.float32]:
        if self.bits == 8:
            return codes.view(np.int8).astype(np.float32)
        pairs = codes.astype("<u2", order="C")
        # Each nibble goes to the top of a byte of its own; a signed shift brings it back down.
        pairs <<= 4
        pairs &= 0x00F0
        pairs |= codes.astype(np.uint16) << 8
        return (pairs.view(np.int8) >> 4).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class FloatFormat(Format):
    """A sign bit above a magnitude's index.

    Attributes:
        magnitudes: The value of each index, where `storage` is plain bytes and cannot say.
        roundings: The roundings that the device's cast offers.
        scale_algs: The MX scale rules that the device offers.
    """

    magnitudes: tuple[float, ...] = ()
    roundings: tuple[str, ...]
    scale_algs: tuple[str, ...]

    @property
    def lowest(self) -> float:
        return -self.highest

    @property
    def emax(self) -> int:
        """The exponent of the largest value."""
        return frexp(self.highest)[1] - 1

    @cached_property
    def values(self) -> NDArray[np.float32]:
        """The value of every code."""
        if not self.magnitudes:
            return np.arange(256, dtype=np.uint8).view(self.storage).astype(np.float32)
        positive = np.array(self.magnitudes, np.float32)
        return np.concatenate([positive, -positive])

    @cached_property
    def _value_pairs(self) -> NDArray[np.uint64]:
        """Both values of every two adjacent codes, so that one look-up decodes two."""
        second, first = np.meshgrid(self.values, self.values, indexing="ij")
        return np.stack([first, second], axis=-1).view(np.uint64).ravel()

    def decode(self, codes: Array) -> NDArray[np.float32]:
        data = np.ascontiguousarray(codes.view(np.uint8))
        if self.bits == 8 and data.shape[-1] % 2:
            return self.values.take(data, mode="wrap")
        pairs = data.view("<u2") if self.bits == 8 else data
        return self._value_pairs.take(pairs, mode="wrap").view(np.float32)


def _fp8(name: str, scalar: type, highest: float) -> FloatFormat:
    return FloatFormat(
        name=name,
        bits=8,
        highest=highest,
        storage=np.dtype(scalar),
        roundings=("rint",),
        scale_algs=("ocp", "cublas"),
    )


def _fp4(name: str, *magnitudes: float) -> FloatFormat:
    return FloatFormat(
        name=name,
        bits=4,
        highest=magnitudes[-1],
        storage=UINT8,
        magnitudes=magnitudes,
        roundings=("rint", "round", "floor"),
        scale_algs=("ocp",),
    )


INT8 = IntegerFormat(name="int8", bits=8, highest=127, storage=np.dtype(np.int8))
INTEGER_FORMATS = (INT8, IntegerFormat(name="int4", bits=4, highest=7, storage=UINT8))
E4M3 = _fp8("e4m3", ml_dtypes.float8_e4m3fn, 448)
E2M1 = _fp4("e2m1", 0, 0.5, 1, 1.5, 2, 3, 4, 6)
FP8_FORMATS = (E4M3, _fp8("e5m2", ml_dtypes.float8_e5m2, 57344))
FLOAT_FORMATS = (*FP8_FORMATS, E2M1, _fp4("e1m2", 0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75))

_Chosen = TypeVar("_Chosen", bound=Format)


def format_among(name: str, choices: Sequence[_Chosen]) -> _Chosen:
    for record in choices:
        if isinstance(name, str) and record.name == name:
            return record
    raise ValueError(f"format is {name!r}, but must be {one_of([repr(c.name) for c in choices])}")


def format_named(name: str) -> Format:
    return format_among(name, (*INTEGER_FORMATS, *FLOAT_FORMATS))
