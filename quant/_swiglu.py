"""The activation between an expert's two matmuls."""

import numpy as np
from numpy.typing import ArrayLike

from quant._arrays import FLOATS, Array, Rows, as_rows, row_blocks, typed_array


def swiglu(x: ArrayLike) -> Array:
    """Return `(gate / (1 + exp(-gate))) * up`, computed in float32 and rounded to x's dtype.

    A result past the dtype's range is inf, and a gate of -inf gives NaN.

    Args:
        x: bfloat16, float16 or float32 [..., 2I]: the gate, then up. The result is [..., I].
    """
    x = typed_array("x", x, FLOATS)
    if x.ndim == 0 or x.shape[-1] % 2:
        raise ValueError(
            f"x has shape {x.shape}, but its last axis must be even: the gate half, then up"
        )
    width = x.shape[-1] // 2
    out = np.empty((*x.shape[:-1], width), x.dtype)
    rows = Rows(x)
    with np.errstate(all="ignore"):
        for block in row_blocks(0, len(rows), 2 * width):
            values = rows[block].astype(np.float32)
            gate, up = values[:, :width], values[:, width:]
            # Through float64: the last bit of float32 exp depends on the CPU's vector unit.
            decay = np.exp(-gate, dtype=np.float64).astype(np.float32)
            as_rows(out)[block] = (gate / (1 + decay)) * up
    return out
