"""Which operands go together, and which results they can give."""

from numpy.typing import ArrayLike, DTypeLike

from quant._arguments import dtype_among, require_shape, typed_array
from quant._arrays import FLOATS, UINT8, Array, DType
from quant._formats import IntegerFormat, format_named
from quant._matmul.core import INT32
from quant._quantized import Quantized


def is_integer(operand: Array | Quantized) -> bool:
    return isinstance(operand, Quantized) and isinstance(
        format_named(operand.format), IntegerFormat
    )


def require_same_kind(**operands: Quantized) -> None:
    """Refuse a pair that no matmul unit multiplies. Two integer or two float formats may mix."""
    for name, operand in operands.items():
        if operand.offset is not None:
            raise ValueError(f"{name} has offsets, but must be symmetric; use symmetric=True")
        if is_integer(operand) and operand.block is not None:
            raise ValueError(
                f"{name} is {operand.format} in blocks of {operand.block}, but integer operands "
                "must be scaled by row; use dynamic_quant"
            )
    if len({(is_integer(q), _scaling(q)) for q in operands.values()}) > 1:
        found = " and ".join(f"{name} is {q.format} {_scaling(q)}" for name, q in operands.items())
        raise ValueError(
            f"{found}, but both must be integer or both float, and scaled alike along K; "
            "use one quantiser for both"
        )


def _scaling(q: Quantized) -> str:
    if q.block is None:
        return "without blocks"
    if q.row_scale is not None:
        return "with NVFP4 scales"
    return "with MX scales" if q.scale.dtype == UINT8 else f"in blocks of {q.block}"


def result_dtype(dtype: DTypeLike, *also: DType) -> DType:
    return dtype_among("dtype", dtype, (*FLOATS, INT32, *also))


def require_int32_inputs(operand: Array | Quantized, bias: Array | None) -> None:
    """Refuse what an int32 result cannot hold."""
    if not is_integer(operand):
        found = operand.format if isinstance(operand, Quantized) else operand.dtype
        raise ValueError(
            f"dtype is int32, which needs integer operands, not {found}; choose a float dtype"
        )
    if bias is not None and bias.dtype != INT32:
        raise ValueError(
            f"bias has dtype {bias.dtype}, but must be int32 for an int32 result; "
            "add a float bias after the scales"
        )


def checked_bias(
    bias: ArrayLike | None, operand: Array | Quantized, shape: tuple[int, ...], meaning: str
) -> Array | None:
    """Only a product of integers takes an int32 bias."""
    if bias is None:
        return None
    bias = typed_array("bias", bias, (*FLOATS, INT32) if is_integer(operand) else FLOATS)
    require_shape("bias", bias, shape, meaning)
    return bias
