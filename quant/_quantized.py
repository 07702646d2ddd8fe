"""Codes and scales that travel together."""

from dataclasses import dataclass
from operator import index

import numpy as np
from numpy.typing import NDArray

from quant._arrays import FLOAT32, Array, require_shape, typed_array
from quant._formats import format_named

_BYTES = (np.dtype(np.int8), np.dtype(np.uint8))


@dataclass(frozen=True, kw_only=True, eq=False)
class Quantized:
    """A quantised array. Making one checks shapes and dtypes, and copies nothing.

    Attributes:
        codes: The device's bytes: int8 [..., H] for "int8", uint8 [..., H / 2] for "int4".
            Either byte type may be passed in, so received bytes need no cast.
        scale: float32 [...], one per row.
        format: The name of the element format.
        shape: The shape of the array that was quantised, [..., H].
        offset: float32 [...] if asymmetric, else None.
    """

    codes: Array
    scale: Array
    format: str
    shape: tuple[int, ...]
    offset: Array | None = None

    def __post_init__(self) -> None:
        element = format_named(self.format)
        shape = tuple(map(index, self.shape))
        if not shape:
            raise ValueError("shape is (), but must have at least one axis")
        codes = typed_array("codes", self.codes, _BYTES).view(element.storage)
        require_shape("codes", codes, element.packed_shape(shape), f"{shape} in {self.format}")
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "codes", codes)
        for name in ("scale",) if self.offset is None else ("scale", "offset"):
            per_row = typed_array(name, getattr(self, name), [FLOAT32])
            require_shape(name, per_row, shape[:-1], "one per row")
            object.__setattr__(self, name, per_row)

    def dequantize(self) -> NDArray[np.float32]:
        """Return `(code - offset) * scale` as a new float32 array of `shape`.

        A row that held inf or NaN comes back with no finite value.
        """
        values = format_named(self.format).decode(self.codes)
        with np.errstate(all="ignore"):
            if self.offset is not None:
                values -= self.offset[..., None]
            values *= self.scale[..., None]
        return values
