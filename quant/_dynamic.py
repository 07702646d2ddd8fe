"""Per-token dynamic quantisation, with optional smoothing per expert."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from quant._arguments import integer_vector, require_shape, typed_array
from quant._arrays import FLOAT32, FLOATS, Array, Rows, as_rows, row_blocks
from quant._casts import nearest_codes, saturate, widen
from quant._formats import FP8_FORMATS, INTEGER_FORMATS, FloatFormat, Format, format_among
from quant._quantized import Quantized

_SMALLEST_ASYMMETRIC_SCALE = np.float32(1e-12)
_MAX_GROUPS = 1024  # the device's limit
_BLOCK_ELEMENTS = 1 << 18  # every pass is in place, so Python's cost per block matters most


def dynamic_quant(
    x: ArrayLike,
    *,
    smooth: ArrayLike | None = None,
    group_index: ArrayLike | None = None,
    format: str = "int8",
    symmetric: bool = True,
    divide: bool = False,
) -> Quantized:
    """Quantise each row of `x` with a scale of its own.

    A symmetric row of zeros has scale 0 and codes 0. One that holds inf or NaN has that for its
    scale, and codes that are zeros. -0 stays -0 in FP8.

    Args:
        x: bfloat16, float16 or float32 [..., H], with at least two axes. Symmetric float32 rows
            are rounded as the device does after SwiGLU, so the same values may give a scale
            that differs in its last bits, and now and then the next code.
        smooth: Multiplies the rows first, in float32. [H], or [E, H] with `group_index`;
            of x's dtype or float32.
        group_index: Integers [E]: the cumulative end row of each expert's group.
        format: "int8"; "int4", which needs an even H; "e4m3" or "e5m2".
        symmetric: If false, each row also gets an offset. Only for int8 and int4.
        divide: Divide each row by its scale, whatever x's dtype, as torch_npu's reference for
            scales per channel does. Otherwise most rows are multiplied by the reciprocal.
    """
    element = format_among(format, (*INTEGER_FORMATS, *FP8_FORMATS))
    if not symmetric and isinstance(element, FloatFormat):
        raise ValueError(
            f"symmetric is {symmetric!r}, but {format} takes no offset; choose int8 or int4"
        )
    x = typed_array("x", x, FLOATS)
    if x.ndim < 2:
        raise ValueError(f"x has shape {x.shape}, but needs two axes or more; one row is x[None]")
    codes = np.empty(element.packed_shape(x.shape), element.storage)
    scale = np.empty(x.shape[:-1], np.float32)
    offset = None if symmetric else np.empty_like(scale)
    fit_symmetric = _fit_by_dividing if divide or x.dtype == FLOAT32 else _fit_by_multiplying

    with np.errstate(all="ignore"):
        for block, values in _smoothed_blocks(Rows(x), smooth, group_index):
            if offset is None:
                scale.flat[block] = fit_symmetric(values, element)
            else:
                scale.flat[block], offset.flat[block] = _fit_asymmetric(values, element, divide)
            as_rows(codes)[block] = _rounded(values, element)
    return Quantized(codes=codes, scale=scale, offset=offset, format=format, shape=x.shape)


def _rounded(values: NDArray[np.float32], element: Format) -> Array:
    """What to store as the codes of rows that are in range. Overwrites `values`."""
    if isinstance(element, FloatFormat):
        return nearest_codes(values, element).view(element.storage)
    np.rint(values, out=values)
    # Whole bytes are cast as they are stored, which saves a pass.
    return values if element.bits == 8 else element.pack(values.astype(np.int8))


def _largest_magnitudes(values: NDArray[np.float32]) -> Array:
    largest: Array = np.maximum(values.max(axis=1, initial=0), -values.min(axis=1, initial=0))
    return np.abs(largest, out=largest)  # never -0, which would flip the sign of a quotient


def _fit_by_dividing(values: NDArray[np.float32], element: Format) -> Array:
    """Map each row onto the format's range as the device's SwiGLU does, and return its scale."""
    scale: Array = _largest_magnitudes(values) * np.float32(1 / element.highest)
    values /= scale[:, None]
    # A subnormal scale has so few bits that it can take an element out of range.
    unusual = ~(np.isfinite(scale) & (scale >= np.finfo(np.float32).smallest_normal))
    if unusual.any():
        values[unusual] = saturate(values[unusual], element)
    return scale


def _fit_by_multiplying(values: NDArray[np.float32], element: Format) -> Array:
    """Map each row onto the format's range as the device's dispatch does, and return its scale."""
    multiplier: Array = np.float32(element.highest) / _largest_magnitudes(values)
    values *= multiplier[:, None]
    # A finite, positive multiplier cannot take an element out of range, so most rows need no clamp.
    unusual = ~(np.isfinite(multiplier) & (multiplier > 0))
    if unusual.any():
        values[unusual] = saturate(values[unusual], element)
    # Two divisions, as on the device: largest / highest differs in the last bit.
    return 1 / multiplier


def _fit_asymmetric(
    values: NDArray[np.float32], element: Format, divide: bool
) -> tuple[Array, Array]:
    """Map each row onto the format's range, in place, and return its scale and offset."""
    if values.size:
        high, low = values.max(axis=1), values.min(axis=1)
    else:
        high = low = np.zeros(len(values), np.float32)
    levels = np.float32(element.highest - element.lowest)
    step = (high - low) * (1 / levels) if divide else (high - low) / levels
    scale = np.where(step > _SMALLEST_ASYMMETRIC_SCALE, step, _SMALLEST_ASYMMETRIC_SCALE)
    offset = np.float32(element.highest) - high / scale
    if divide:
        values /= scale[:, None]
    else:
        values *= (1 / scale)[:, None]
    values += offset[:, None]
    saturate(values, element)
    return scale, offset


def _smoothed_blocks(
    rows: Rows, smooth: ArrayLike | None, group_index: ArrayLike | None
) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    """Yield each block of rows, smoothed, in a float32 array that the caller may overwrite."""
    count, width = rows.shape
    allowed = list(dict.fromkeys([rows.dtype, FLOAT32]))
    factors = None if smooth is None else typed_array("smooth", smooth, allowed)
    group_of_row = None
    if group_index is not None:
        if factors is None:
            raise ValueError("group_index only chooses rows of smooth; pass both, or neither")
        sizes = _group_sizes(group_index, count)
        require_shape("smooth", factors, (len(sizes), width), "a row per entry of group_index")
        group_of_row = np.repeat(np.arange(len(sizes)), sizes)
    elif factors is not None:
        require_shape("smooth", factors, (width,), "several rows need group_index")

    for block in row_blocks(0, count, width, _BLOCK_ELEMENTS):
        values = widen(rows[block])
        if factors is not None:
            chosen = factors if group_of_row is None else factors[group_of_row[block]]
            values *= chosen if chosen.dtype == FLOAT32 else widen(chosen)
        yield block, values


def _group_sizes(group_index: ArrayLike, row_count: int) -> NDArray[np.int64]:
    ends = integer_vector("group_index", group_index)
    if len(ends) > _MAX_GROUPS:
        raise ValueError(
            f"group_index has {len(ends)} groups, but at most {_MAX_GROUPS} fit; split the call"
        )
    sizes = np.diff(ends, prepend=0)
    if (sizes < 0).any():
        at = int(np.argmax(sizes < 0))
        raise ValueError(
            f"group_index[{at}] is {ends[at]}, after {ends[at] - sizes[at]}, but must not "
            "decrease; pass cumulative ends, np.cumsum(counts)"
        )
    if sizes.sum() != row_count:
        raise ValueError(
            f"group_index ends at {sizes.sum()}, but must end at the {row_count} rows of x; "
            "pass cumulative ends, np.cumsum(counts)"
        )
    return sizes
