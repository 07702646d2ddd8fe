"""How torch_npu lays out the operands and scales of its matmuls, and how `quant` takes them."""

from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
import torch

import quant
from moecomm._arrays import Array
from moecomm._clients.arguments import (
    OperatorError,
    TypeCode,
    check_chip,
    check_range,
    check_tensor,
    either,
    type_name,
    unsupported,
)
from moecomm._clients.chips import A5
from moecomm._clients.tensors import as_array

# torch_npu's name for each type of codes, and quant's.
FORMATS = {
    "int8": "int8",
    "int4": "int4",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float4_e2m1fn_x2": "e2m1",
    "float4_e1m2fn_x2": "e1m2",
}
FP8 = ("float8_e4m3fn", "float8_e5m2")
FP4 = ("float4_e2m1fn_x2", "float4_e1m2fn_x2")
MX_SCALE = "float8_e8m0fnu"
WORDS = (torch.int64, torch.uint64)
# torch 2.6 has no dtype for MX scales, and its clients pass them as bytes.
_MX_SCALE_HOLDERS = [getattr(torch, n) for n in ("uint8", "int8", MX_SCALE) if hasattr(torch, n)]
_LONGEST_ROW = 65535


def code_type(name: str, code: TypeCode, *choices: str) -> str:
    """The type that an argument names, which must be among the choices and on this chip."""
    kind = type_name(name, code)
    if kind not in choices:
        if kind == "hifloat8" or kind in FP4:
            raise unsupported(f"{name} {kind}", f"use {either(choices)}")
        raise OperatorError(f"{name} is {kind}, but must be {either(choices)}")
    if kind in FP8 + FP4:
        check_chip(f"{name} {kind}", A5)
    return kind


def held_type(name: str, tensor: torch.Tensor, code: TypeCode | None) -> str:
    """What a tensor holds: its dtype, unless a `*_dtype` argument says what its bytes are."""
    if not isinstance(tensor, torch.Tensor):
        raise OperatorError(f"{name} is a {type(tensor).__name__}, but must be a tensor")
    own = type_name(name, tensor.dtype)
    kind = own if code is None else type_name(f"{name}_dtype", code)
    is_narrow = kind in (*FORMATS, MX_SCALE, "hifloat8")
    if (
        kind != own
        and not (is_narrow and tensor.itemsize == 1)
        and (own, kind) != ("int32", "int4")
    ):
        raise OperatorError(
            f"{name}_dtype is {kind}, which a tensor of {own} cannot hold; leave it out"
        )
    return kind


def is_transposed(tensor: torch.Tensor) -> bool:
    """Whether the axis before the last is the last in memory."""
    rows, columns = tensor.shape[-2:]
    return bool(tensor.stride()[-2:] == (1, rows) and (rows, columns) != (1, 1))


@dataclass(frozen=True)
class Operand:
    """A matrix, or a batch of them. 4-bit elements are packed along the last axis in memory."""

    tensor: torch.Tensor
    kind: str

    @classmethod
    def checked(
        cls, name: str, tensor: torch.Tensor, code: TypeCode | None, *also: str
    ) -> "Operand":
        """`also` are the types that it may have besides codes."""
        kind = held_type(name, tensor, code)
        kind = "int4" if kind == "int32" else kind
        if kind == "hifloat8":
            raise unsupported(f"{name} in hifloat8", f"use {either(FP8)}")
        if kind not in (*FORMATS, *also):
            raise OperatorError(f"{name} is {kind}, but must be {either((*also, *FORMATS))}")
        if kind in FP8 + FP4:
            check_chip(f"{name} in {kind}", A5)
        check_range(f"the number of axes of {name}", tensor.dim(), 2, 6, "reshape it")
        operand = cls(tensor, kind)
        row = operand.shape[-2 if is_transposed(tensor) else -1]
        check_range(f"the last axis in memory of {name}", row, 0, _LONGEST_ROW, "split the matmul")
        return operand

    @property
    def shape(self) -> tuple[int, ...]:
        """In elements."""
        shape = list(self.tensor.shape)
        if self.kind in ("int4", *FP4):
            shape[-2 if is_transposed(self.tensor) else -1] *= 2 * self.tensor.itemsize
        return tuple(shape)

    def __getitem__(self, index: Any) -> "Operand":
        return replace(self, tensor=self.tensor[index])

    def values(self) -> Array:
        """One array element for each element: int4 as int8, and FP4 as e4m3, which is exact."""
        if self.kind not in ("int4", *FP4):
            return as_array(self.tensor.view(getattr(torch, self.kind)))
        transposed = is_transposed(self.tensor)
        stored = self.tensor.mT if transposed else self.tensor
        if stored.itemsize == 1:
            stored = stored.view(torch.uint8)
        codes = np.ascontiguousarray(as_array(stored)).view(np.uint8)
        *leading, width = codes.shape
        packed = quant.Quantized(
            codes=codes,
            scale=np.ones(leading, np.float32),
            format=FORMATS[self.kind],
            shape=(*leading, 2 * width),
        )
        wide = np.int8 if self.kind == "int4" else ml_dtypes.float8_e4m3fn
        values: Array = packed.dequantize().astype(wide)
        return values.swapaxes(-1, -2) if transposed else values


def check_depths(left_name: str, left: Operand, right_name: str, right: Operand) -> None:
    if left.shape[-1] != right.shape[-2]:
        raise OperatorError(
            f"{left_name} holds {left.shape} elements and {right_name} {right.shape}, but they "
            "must be (..., M, K) and (..., K, N); a weight of (N, K) needs .transpose(-1, -2)"
        )


def optional_array(tensor: torch.Tensor | None) -> Array | None:
    """Packed scales become the uint64 that `quant` takes."""
    if tensor is None:
        return None
    return as_array(tensor).view(np.uint64) if tensor.dtype in WORDS else as_array(tensor)


def mx_scale(name: str, scale: torch.Tensor | None, shape: tuple[int, ...]) -> Array:
    check_tensor(name, scale, _MX_SCALE_HOLDERS, shape)
    assert scale is not None
    return as_array(scale.view(torch.uint8))


def is_mx(**scales: tuple[torch.Tensor | None, TypeCode | None]) -> bool:
    """Whether the two scales, each with its `*_dtype` argument, are MX bytes."""
    kinds = {}
    for name, (tensor, code) in scales.items():
        if tensor is None and code is not None:
            raise OperatorError(f"{name}_dtype is given, but {name} is None; pass both or neither")
        kinds[name] = None if tensor is None else held_type(name, tensor, code)
    are_mx = [kind == MX_SCALE for kind in kinds.values()]
    if "uint8" in kinds.values() or any(are_mx) != all(are_mx):
        found = " and ".join(f"{name} is {kind}" for name, kind in kinds.items())
        arguments = " and ".join(f"{name}_dtype" for name in kinds)
        raise OperatorError(f"{found}, but MX needs both in {MX_SCALE}; say so with {arguments}")
    return all(are_mx)


def numpy_type(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(type_name("dtype", dtype))
