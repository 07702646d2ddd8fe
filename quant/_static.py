"""Quantisation with scales that are known beforehand."""

import numpy as np
from numpy.typing import ArrayLike

from quant._arrays import FLOATS, Array, typed_array
from quant._casts import saturate
from quant._formats import INTEGER_FORMATS, format_among


def static_quant(
    x: ArrayLike,
    *,
    scale: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    divide: bool = True,
    format: str = "int8",
) -> Array:
    """Return the codes `rint(x / scale + offset)`, clamped to the format. NaN gives 0.

    Args:
        x: bfloat16, float16 or float32 [..., R]. Each step is computed in float32.
        scale: Floats of those types that broadcast to x's shape, as does `offset`.
        divide: If false, multiply by `scale`.
        format: "int8"; or "int4", which needs an even R and gives uint8 [..., R / 2].
    """
    element = format_among(format, INTEGER_FORMATS)
    values = typed_array("x", x, FLOATS).astype(np.float32, order="C")
    if not values.ndim:
        raise ValueError("x has shape (), but needs one axis or more; one number is x[None]")
    element.packed_shape(values.shape)
    with np.errstate(all="ignore"):
        if scale is not None:
            step = np.divide if divide else np.multiply
            step(values, _broadcast("scale", scale, values.shape), out=values)
        if offset is not None:
            values += _broadcast("offset", offset, values.shape)
    return element.pack(np.rint(saturate(values, element)).astype(np.int8))


def _broadcast(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = typed_array(name, value, FLOATS).astype(np.float32)
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {array.shape}, but must broadcast to x's {shape}; reshape it"
        ) from None
