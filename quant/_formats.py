"""Element formats, and how their codes are laid out in bytes."""

from dataclasses import dataclass
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from quant._arrays import Array, DType, one_of


@dataclass(frozen=True, kw_only=True)
class Format:
    """An element format. Kernels read these fields and never branch on the name."""

    name: str
    bits: int
    lowest: int
    highest: int
    storage: DType

    def packed_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the codes of an array of this shape."""
        *leading, width = shape
        if width * self.bits % 8:
            raise ValueError(
                f"the last axis has {width} elements, but {self.name} packs two to a byte "
                "and needs an even number; pad it"
            )
        return (*leading, width * self.bits // 8)

    def pack(self, elements: NDArray[np.int8]) -> Array:
        """Lay out C-contiguous elements. Of two nibbles, the even element takes the low one."""
        if self.bits == 8:
            return elements
        pairs: NDArray[np.uint16] = elements.view("<u2") & 0x0F0F
        return (pairs | (pairs >> 4)).astype(self.storage)

    def decode(self, codes: Array) -> NDArray[np.float32]:
        """The value of each element before any scale, as a new array."""
        if self.bits == 8:
            return codes.astype(np.float32)
        pairs = codes.astype("<u2", order="C")
        # Each nibble goes to the top of a byte of its own; a signed shift brings it back down.
        pairs <<= 4
        pairs &= 0x00F0
        pairs |= codes.astype(np.uint16) << 8
        return (pairs.view(np.int8) >> 4).astype(np.float32)


_FORMATS = MappingProxyType(
    {
        record.name: record
        for record in (
            Format(name="int8", bits=8, lowest=-128, highest=127, storage=np.dtype(np.int8)),
            Format(name="int4", bits=4, lowest=-8, highest=7, storage=np.dtype(np.uint8)),
        )
    }
)


def format_named(name: str) -> Format:
    if not isinstance(name, str) or name not in _FORMATS:
        raise ValueError(f"format is {name!r}, but must be {one_of([repr(n) for n in _FORMATS])}")
    return _FORMATS[name]
