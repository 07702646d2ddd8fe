"""The activation between an expert's two matmuls."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from quant._arguments import typed_array
from quant._arrays import FLOAT32_MAX, FLOATS, Array, Rows, as_rows, row_blocks


def swiglu(
    x: ArrayLike,
    *,
    limit: float | None = None,
    alpha: float = 1.0,
    bias: float = 0.0,
    interleaved: bool = False,
) -> Array:
    """Return `(gate / (1 + exp(-alpha * gate))) * (up + bias)`, as [..., I] of x's dtype.

    It is computed in float32. A result past the dtype's range is inf, and a gate of -inf gives NaN.
    gpt-oss has `limit=7, alpha=1.702, bias=1, interleaved=True`.

    Args:
        x: bfloat16, float16 or float32 [..., 2I]: the gate, then up.
        limit: If given, the gate is first clamped to at most this, and up to -limit..limit.
        alpha: The slope of the sigmoid.
        bias: Added to up, after the clamp.
        interleaved: The gate is the even columns of x, and up the odd ones.
    """
    x = typed_array("x", x, FLOATS)
    if x.ndim == 0 or x.shape[-1] % 2:
        raise ValueError(
            f"x has shape {x.shape}, but its last axis must be even: half is the gate, and half up"
        )
    slope, shift = _finite("alpha", alpha), _finite("bias", bias)
    top = None if limit is None else _finite("limit", limit)
    if top is not None and top <= 0:
        raise ValueError(f"limit is {limit!r}, but must be above 0; for no clamp, pass None")
    width = x.shape[-1] // 2
    out = np.empty((*x.shape[:-1], width), x.dtype)
    rows = Rows(x)
    with np.errstate(all="ignore"):
        for block in row_blocks(0, len(rows), 2 * width):
            values = rows[block].astype(np.float32)
            if interleaved:
                gate, up = values[:, 0::2], values[:, 1::2]
            else:
                gate, up = values[:, :width], values[:, width:]
            if top is not None:
                gate, up = np.minimum(gate, top), np.clip(up, -top, top)
            if shift:  # adding 0 would lose the sign of -0
                up += shift
            # Through float64: the last bit of float32 exp depends on the CPU's vector unit.
            decay = np.exp(-slope * gate, dtype=np.float64).astype(np.float32)
            as_rows(out)[block] = (gate / (1 + decay)) * up
    return out


def _finite(name: str, value: object) -> np.float32:
    if isinstance(value, Real) and not isinstance(value, bool) and abs(float(value)) <= FLOAT32_MAX:
        return np.float32(float(value))
    raise ValueError(f"{name} is {value!r}, but must be one number that is finite as a float32")
