"""The device's dense quantised matmul, with each of its ways to scale and to add a bias."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from quant._arguments import require_shape, typed_array
from quant._arrays import BFLOAT16, FLOAT32, SIXTEEN_BIT, UINT8, Array
from quant._formats import FP8_FORMATS, format_named
from quant._matmul.checks import (
    checked_bias,
    is_integer,
    require_int32_inputs,
    require_same_kind,
    result_dtype,
)
from quant._matmul.core import INT8, INT32, Epilogue, Operand, multiply
from quant._matmul.scales import PACKED, cut, scale_array, unpack_scale
from quant._quantized import MX_BLOCK, Quantized, mx_scale_shape, row_scales


@dataclass(frozen=True)
class _Side:
    """An operand with K last, and the scale that it leaves until after the sum, if any."""

    matrix: Array | Quantized
    scale: Array | None

    @property
    def has_blocks(self) -> bool:
        return isinstance(self.matrix, Quantized) and self.matrix.block is not None


def quant_matmul(
    a: ArrayLike | Quantized,
    b: ArrayLike | Quantized,
    *,
    a_scale: ArrayLike | None = None,
    b_scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    dtype: DTypeLike = BFLOAT16,
    rows: slice | None = None,
    columns: slice | None = None,
) -> Array:
    """Return [M, N]: `a @ b`, scaled and biased in the device's order.

    A scale's dtype and shape say what kind it is. The table in docs/matmul.md says which scales
    are cut to ten fraction bits, and when the bias is added.

    Args:
        a: [M, K] of int8, float8_e4m3fn or float8_e5m2, or a `Quantized`, which brings its scale;
            or bfloat16 or float16, which take no scale.
        b: [K, N], likewise. A `Quantized` is [N, K], so it needs `transpose_b`.
        a_scale: A float scalar, a float per token [M], or MX bytes [M, ceil(K / 64), 2].
        b_scale: A scalar or one per channel [N], as floats or as words from `pack_scale`;
            or MX bytes [ceil(K / 64), N, 2]. Floats are float32 or bfloat16, words are uint64,
            and MX bytes are uint8 or float8_e8m0fnu.
        bias: [N]: bfloat16, float16, float32 or, with integer operands, int32.
        transpose_a: `a` is stored as [K, M]. The first two axes of an MX scale swap too.
        transpose_b: `b` is stored as [N, K]. The first two axes of an MX scale swap too.
        dtype: bfloat16, float16, float32; int8, which takes its offset from a packed scale; or
            int32, the exact sum of integer codes and an int32 bias. int32 takes no `a_scale` or
            `b_scale`, and does not apply the scales of a `Quantized`.
        rows, columns: Compute and return only `result[rows, columns]`, such as a tile of
            `plan_matmul`. All the arguments are still checked whole.
    """
    left = _side("a", a, a_scale, k_first=transpose_a)
    right = _side("b", b, b_scale, k_first=not transpose_b)
    (height, depth), (width, b_depth) = left.matrix.shape, right.matrix.shape
    if depth != b_depth:
        raise ValueError(
            f"a has K = {depth} and b has K = {b_depth}, but they must agree; a is [M, K] and b is "
            "[K, N], unless transpose_a or transpose_b is set"
        )
    _require_a_pair(left.matrix, right.matrix)
    bias = checked_bias(bias, left.matrix, (width,), "one per output channel")

    rows, columns = _part("rows", rows), _part("columns", columns)
    shape = len(range(height)[rows]), len(range(width)[columns])
    out = np.empty(shape, result_dtype(dtype, INT8))
    if out.dtype == INT32:
        require_int32_inputs(left.matrix, bias)
        _require_no_scales(a_scale=a_scale, b_scale=b_scale)
        epilogue = Epilogue(early_bias=bias, keeps_integers=True)
    else:
        epilogue = _epilogue(left, right, bias)
    if out.dtype == INT8:
        epilogue = _for_int8_result(epilogue, left, width)
    elif epilogue.offset is not None:
        raise ValueError(
            f"b_scale holds offsets, but dtype is {out.dtype}; only an int8 result takes them"
        )
    operands = Operand.of(left.matrix, rows), Operand.of(right.matrix, columns)
    multiply(*operands, epilogue.part(rows, columns), out)
    return out


def _require_a_pair(a: Array | Quantized, b: Array | Quantized) -> None:
    if isinstance(a, Quantized) and isinstance(b, Quantized):
        require_same_kind(a=a, b=b)
    elif isinstance(a, Quantized) or isinstance(b, Quantized):
        raise ValueError(
            f"{'b' if isinstance(a, Quantized) else 'a'} holds 16-bit floats, but the other "
            "operand is quantised; quantise both, or neither"
        )


def _part(name: str, part: slice | None) -> slice:
    if part is None:
        return slice(None)
    try:
        part.indices(0)
    except (AttributeError, TypeError, ValueError):
        raise ValueError(f"{name} is {part!r}, but must be a slice of integers, or None") from None
    return part


def _epilogue(left: _Side, right: _Side, bias: Array | None) -> Epilogue:
    if left.has_blocks or not isinstance(left.matrix, Quantized):
        return Epilogue(channel_scale=right.scale, token_scale=left.scale, late_bias=bias)
    columns, integer = right.matrix.shape[0], is_integer(left.matrix)
    token_scale = left.scale if left.scale is not None and left.scale.ndim else None
    # The matmul unit adds the bias and applies a cut scale. What it cannot do falls to the
    # vector unit afterwards, in full float32.
    bias_is_early = bias is not None and (bias.dtype == INT32 if integer else token_scale is None)
    wide_late_bias = integer and bias is not None and bias.dtype in (BFLOAT16, FLOAT32)

    scale, offset = np.ones((), np.float32) if right.scale is None else right.scale, None
    if left.scale is not None and token_scale is None:
        scale = _double_scale(left.scale, scale)
    elif scale.dtype == PACKED:
        scale, offset = unpack_scale(scale)
    elif scale.ndim == 0 and token_scale is None and not wide_late_bias:
        scale = cut(scale)
    return Epilogue(
        early_bias=bias if bias_is_early else None,
        channel_scale=np.broadcast_to(scale, columns),
        token_scale=token_scale,
        late_bias=None if bias_is_early else bias,
        offset=np.broadcast_to(offset, columns) if offset is not None and offset.any() else None,
    )


def _double_scale(first: Array, second: Array) -> Array:
    if second.ndim or second.dtype == PACKED:
        raise ValueError(
            f"a_scale is a scalar, so b_scale must be a float scalar, but it is {second.dtype} of "
            f"shape {second.shape}; repeat a_scale for each token"
        )
    with np.errstate(all="ignore"):
        return cut(np.asarray(first * second))


def _for_int8_result(epilogue: Epilogue, left: _Side, columns: int) -> Epilogue:
    for present, what in (
        (not isinstance(left.matrix, Quantized), "16-bit operands"),
        (left.has_blocks, "block scales"),
        (epilogue.token_scale is not None, "a scale per token"),
        (epilogue.late_bias is not None, "a float bias on integer operands"),
    ):
        if present:
            raise ValueError(f"dtype is int8, which cannot go with {what}; choose a float dtype")
    if epilogue.offset is None:
        return replace(epilogue, offset=np.zeros(columns, np.int64))
    return epilogue


def _require_no_scales(**scales: ArrayLike | None) -> None:
    for name, scale in scales.items():
        if scale is not None:
            raise ValueError(
                f"{name} is given, but an int32 result is not scaled; "
                "leave it out, or choose a float dtype"
            )


def _side(
    name: str, value: ArrayLike | Quantized, scale: ArrayLike | None, *, k_first: bool
) -> _Side:
    if isinstance(value, Quantized):
        return _quantized_side(name, value, scale, k_first=k_first)
    names = {element.storage: element.name for element in (format_named("int8"), *FP8_FORMATS)}
    fix = "view 8-bit codes as their own type, and pass anything else as a Quantized"
    codes = typed_array(name, value, [*names, *SIXTEEN_BIT], fix)
    _require_matrix(name, codes.shape)
    codes = codes.T if k_first else codes
    if codes.dtype in SIXTEEN_BIT:
        if scale is not None:
            raise ValueError(
                f"{name}_scale is given, but {name} is {codes.dtype}, which takes none; "
                f"leave it out, or quantise {name}"
            )
        return _Side(codes, None)
    # The row scales only stand in: the epilogue applies the real ones.
    ones = np.ones(len(codes), np.float32)
    matrix = Quantized(codes=codes, scale=ones, format=names[codes.dtype], shape=codes.shape)
    if scale is None:
        return _Side(matrix, None)

    label = f"{name}_scale"
    scale = scale_array(label, scale, *((UINT8, PACKED) if name == "b" else (UINT8,)))
    if scale.dtype == UINT8:
        return _Side(_with_mx_scale(name, matrix, scale, k_first=k_first), None)
    if scale.ndim:
        each = "token" if name == "a" else "output channel"
        require_shape(label, scale, (len(codes),), f"one per {each}, unless it is a scalar")
    return _Side(matrix, scale if scale.dtype == PACKED else scale.astype(np.float32))


def _quantized_side(name: str, q: Quantized, scale: object, *, k_first: bool) -> _Side:
    _require_matrix(name, q.shape)
    if scale is not None:
        # Packed 4-bit codes mean nothing without their Quantized.
        other_way = f", or pass {name}.codes" if format_named(q.format).bits == 8 else ""
        raise ValueError(
            f"{name}_scale is given, but {name} brings its own; leave it out{other_way}"
        )
    if k_first:
        raise ValueError(
            f"{name} is a Quantized, whose last axis must be K; pass transpose_{name}={name == 'b'}"
        )
    return _Side(q, row_scales(q))


def _with_mx_scale(name: str, matrix: Quantized, scale: Array, *, k_first: bool) -> Quantized:
    if is_integer(matrix):
        raise ValueError(f"{name}_scale holds MX bytes, but {name} is int8; MX needs FP8 operands")
    rows, pairs, _ = mx_scale_shape(matrix.shape)
    stored = (pairs, rows, 2) if k_first else (rows, pairs, 2)
    require_shape(f"{name}_scale", scale, stored, f"a pair per 64 of K, in {name}'s order of axes")
    return replace(matrix, scale=scale.swapaxes(0, 1) if k_first else scale, block=MX_BLOCK)


def _require_matrix(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"{name} has shape {shape}, but must have two axes; reshape it")
