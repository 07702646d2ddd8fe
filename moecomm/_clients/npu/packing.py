"""The operators that prepare a matmul's weights and scales ahead of time."""

import numpy as np
import torch

import quant
from moecomm._arrays import Array
from moecomm._clients.arguments import (
    FLOATS,
    OperatorError,
    TypeCode,
    check_choice,
    check_nonempty_and_contiguous,
    check_range,
    check_tensor,
    operator,
    or_default,
    type_name,
    unsupported,
)
from moecomm._clients.chips import A5, current_chip
from moecomm._clients.npu.formulas import static_codes
from moecomm._clients.tensors import as_array, as_tensor

_ND, _FRACTAL_NZ = 2, 29


@operator
def npu_trans_quant_param(
    scale: torch.Tensor, offset: torch.Tensor | None = None, round_mode: int | None = 0
) -> torch.Tensor:
    """Returns an int64 word for each scale, or for each offset if there is only one scale."""
    round_mode = or_default(round_mode, 0)
    check_choice("round_mode", round_mode, (0, 1))
    check_tensor("scale", scale, [torch.float32], ["N"], ["G" if offset is None else 1, "N"])
    check_nonempty_and_contiguous("scale", scale)
    if offset is not None:
        length = "N" if scale.shape == (1,) else scale.numel()
        check_tensor("offset", offset, [torch.float32], [1], [length], [1, length])
        check_nonempty_and_contiguous("offset", offset)
    words = packed_scale(as_array(scale), offset, truncate=round_mode == 0)
    return as_tensor(words.view(np.int64))


def packed_scale(scale: Array, offset: torch.Tensor | None, *, truncate: bool = True) -> Array:
    factors, steps = np.broadcast_arrays(scale, 0 if offset is None else as_array(offset).ravel())
    return quant.pack_scale(factors, offset=steps, truncate=truncate)


@operator
def npu_quantize(
    self: torch.Tensor,
    scales: torch.Tensor,
    zero_points: torch.Tensor | None,
    dtype: TypeCode,
    axis: int = 1,
    div_mode: bool = True,
) -> torch.Tensor:
    """Returns int8 codes, or int4 codes in int32 words, from scales that run along one axis."""
    kind = "int8" if dtype == torch.qint8 else type_name("dtype", dtype)
    if kind not in ("int8", "int4"):
        raise unsupported(f"dtype {kind}", "use torch.qint8 or torch.quint4x2")
    check_tensor("input", self, FLOATS)
    axis = or_default(axis, 1)
    if div_mode:
        check_choice("dtype", kind, ["int8"], " with div_mode=True")
        scale_types = [torch.float32, torch.bfloat16]
        zero_types = [torch.int8, torch.uint8, torch.int32, torch.bfloat16]
    else:
        scale_types = zero_types = [self.dtype]
    check_range("axis", axis, -self.dim() if div_mode else max(-2, -self.dim()), self.dim() - 1)
    # When it multiplies, the device takes every axis but -2 to mean the last.
    axis = (axis if div_mode or axis == -2 else -1) % self.dim()
    if kind == "int4":
        check_int4_row("input", self)
    along = [length if at == axis else 1 for at, length in enumerate(self.shape)]

    def spread(name: str, tensor: torch.Tensor, dtypes: list[torch.dtype]) -> Array:
        check_tensor(name, tensor, dtypes, [1], [along[axis]], [1] * len(along), along)
        return as_array(tensor.float()).reshape(along if tensor.numel() != 1 else ())

    codes = static_codes(
        as_array(self),
        spread("scales", scales, scale_types),
        None if zero_points is None else spread("zero_points", zero_points, zero_types),
        divide=div_mode,
        bits=4 if kind == "int4" else 8,
    )
    return _int4_words(codes) if kind == "int4" else as_tensor(codes)


@operator
def npu_convert_weight_to_int4pack(weight: torch.Tensor, inner_k_tiles: int = 0) -> torch.Tensor:
    """Returns the elements of the last axis as int4, eight to a word."""
    if inner_k_tiles:
        raise unsupported(f"inner_k_tiles {inner_k_tiles}", "leave it at 0")
    if current_chip() == A5 and torch.is_tensor(weight) and weight.dtype == torch.float32:
        raise unsupported("packing float32 as FP4", "use npu_dynamic_mx_quant")
    stacked = [["G", "K", "N"]] if current_chip() == A5 else []
    check_tensor("weight", weight, [torch.int32], ["K", "N"], *stacked)
    check_nonempty_and_contiguous("weight", weight)
    check_int4_row("weight", weight)
    for extreme in torch.aminmax(weight):
        check_range("an element of weight", int(extreme), -8, 7, "quantise it to int4 first")
    return _int4_words(as_array(weight))


@operator
def npu_format_cast(
    input: torch.Tensor, acl_format: int, customize_dtype: TypeCode | None = None
) -> torch.Tensor:
    """Returns `input`. A format, and the tile that `customize_dtype` sets, change no element."""
    if not isinstance(input, torch.Tensor):
        raise OperatorError(f"input is a {type(input).__name__}, but must be a tensor")
    if acl_format not in (_ND, _FRACTAL_NZ):
        raise unsupported(f"acl_format {acl_format!r}", "use 2 (ND) or 29 (FRACTAL_NZ)")
    if customize_dtype is not None:
        type_name("customize_dtype", customize_dtype)
    return input


def check_int4_row(name: str, tensor: torch.Tensor) -> None:
    if tensor.shape[-1] % 8:
        raise OperatorError(
            f"the last axis of {name} is {tensor.shape[-1]}, but must be a multiple of 8, since "
            "an int32 holds eight int4; pad it"
        )


def _int4_words(values: Array) -> torch.Tensor:
    """Eight elements of the last axis in each int32 word, the first lowest."""
    eights = values.reshape(*values.shape[:-1], values.shape[-1] // 8, 8).astype(np.int32)
    shifts = np.arange(0, 32, 4, dtype=np.int32)
    return as_tensor(np.bitwise_or.reduce((eights & 15) << shifts, axis=-1))
