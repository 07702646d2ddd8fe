"""The scales that an int32 result leaves for later."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quant._arrays import FLOAT32, FLOATS, Array, DType, require_shape, row_blocks, typed_array
from quant._matmul.core import INT32, Epilogue


def scale_sums(
    sums: ArrayLike,
    *,
    channel_scale: ArrayLike | None = None,
    token_scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
) -> NDArray[np.float32]:
    """Finish the int32 result [M, N] of a matmul in float32, just as `grouped_matmul` would have.

    Args:
        channel_scale: float32 [N], applied first.
        token_scale: float32 [M].
        bias: [N]. int32 is added before the scales, and a float after them.
    """
    sums = typed_array("sums", sums, [INT32])
    if sums.ndim != 2:
        raise ValueError(f"sums has shape {sums.shape}, but must have two axes; reshape it")
    height, width = sums.shape
    bias = optional_vector("bias", bias, width, "output channel", INT32, *FLOATS)
    is_early = bias is not None and bias.dtype == INT32
    epilogue = Epilogue(
        early_bias=bias if is_early else None,
        channel_scale=optional_vector("channel_scale", channel_scale, width, "output channel"),
        token_scale=optional_vector("token_scale", token_scale, height, "token"),
        late_bias=None if is_early else bias,
    )
    out = np.empty(sums.shape, np.float32)
    with np.errstate(all="ignore"):
        for rows in row_blocks(0, height, width):
            out[rows] = epilogue.apply(sums[rows].astype(np.float64), rows, slice(None))
    return out


def optional_vector(
    name: str, value: ArrayLike | None, length: int, each: str, *dtypes: DType
) -> Array | None:
    """float32, unless other dtypes are given."""
    if value is None:
        return None
    vector = typed_array(name, value, dtypes or [FLOAT32])
    require_shape(name, vector, (length,), f"one per {each}")
    return vector
