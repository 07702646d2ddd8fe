"""The activation between an expert's matmuls, alone and fused with its quantisers."""

from typing import Any

import numpy as np
import torch

import quant
from moecomm._arrays import Array
from moecomm._clients.arguments import (
    FLOAT16S,
    FLOATS,
    OperatorError,
    TypeCode,
    check_absent,
    check_choice,
    check_nonempty_and_contiguous,
    check_range,
    check_tensor,
    operator,
    or_default,
    unsupported,
)
from moecomm._clients.chips import A5, current_chip
from moecomm._clients.npu.formulas import dequantized_sums, static_codes
from moecomm._clients.npu.group_lists import counted_rows
from moecomm._clients.npu.operands import FORMATS, FP8, code_type
from moecomm._clients.tensors import as_array, as_tensor, unwritten

_DEFAULT_GATE = {"limit": 7.0, "alpha": 1.702, "bias": 1.0}
_WIDEST_GROUPED_HALF = 10496


@operator
def npu_swiglu(self: torch.Tensor, dim: int = -1) -> torch.Tensor:
    """Returns silu(first half) * second half, along `dim`."""
    check_tensor("input", self, FLOATS)
    check_range("the number of axes of input", self.dim(), 1, 8, "reshape it")
    dim = or_default(dim, -1)
    check_range("dim", dim, -self.dim(), self.dim() - 1)
    check_nonempty_and_contiguous("input", self)
    _check_even(f"axis {dim} of input", self.shape[dim])
    return _SwiGlu.apply(self.movedim(dim, -1)).movedim(-1, dim).contiguous()


class _SwiGlu(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(x)
        return as_tensor(quant.swiglu(as_array(x)))

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        (x,) = context.saved_tensors
        with torch.enable_grad():
            wide = x.detach().float().requires_grad_()
            gate, up = wide.chunk(2, -1)
            result = torch.nn.functional.silu(gate) * up
        return torch.autograd.grad(result, wide, gradient.float())[0].to(x.dtype)


@operator
def npu_dequant_swiglu_quant(
    x: torch.Tensor,
    *,
    weight_scale: torch.Tensor | None = None,
    activation_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    quant_scale: torch.Tensor | None = None,
    quant_offset: torch.Tensor | None = None,
    group_index: torch.Tensor | None = None,
    activate_left: bool = False,
    quant_mode: int = 0,
    dst_type: TypeCode | None = None,
    round_mode: int | None = None,
    activate_dim: int | None = None,
    swiglu_mode: int = 0,
    clamp_limit: float = 7.0,
    glu_alpha: float = 1.702,
    glu_bias: float = 1.0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the codes [M, H] of x [M, 2H], and their scales, which static mode does not write."""
    check_tensor("x", x, (torch.int32, *FLOAT16S), ["M", "2H"])
    height, width = x.shape
    _check_even("the last axis of x", width)
    check_choice("quant_mode", quant_mode, (0, 1))
    kind = _output_type(dst_type, round_mode, activate_dim, is_dynamic=bool(quant_mode))
    gate = _gate(swiglu_mode, limit=clamp_limit, alpha=glu_alpha, bias=glu_bias)
    groups = [slice(0, height)]
    if group_index is not None:
        check_absent(" with a group_index", bias=bias, quant_offset=quant_offset)
        groups = _groups(group_index, height, width // 2)
    _check_dequantisers(x, weight_scale, activation_scale, bias, len(groups))
    _check_quantisers(quant_scale, quant_offset, len(groups), width // 2, bool(quant_mode))

    codes = unwritten((height, width // 2), getattr(torch, kind))
    scale = unwritten((height,), torch.float32)
    tokens = None if activation_scale is None else as_array(activation_scale).ravel()
    for group, rows in enumerate(groups):
        values = as_array(x)[rows]
        if x.dtype == torch.int32:
            values = dequantized_sums(
                values,
                channel_scale=_row(weight_scale, group, len(groups)),
                token_scale=None if tokens is None else tokens[rows],
                bias=None if bias is None else as_array(bias).ravel(),
            )
        if not activate_left and swiglu_mode != 1:
            values = np.roll(values, width // 2, axis=1)
        hidden = quant.swiglu(values.astype(np.float32, copy=False), **gate)
        factor, offset = (_row(each, group, len(groups)) for each in (quant_scale, quant_offset))
        if quant_mode:
            q = quant.dynamic_quant(hidden, smooth=factor, format=FORMATS[kind])
            as_array(codes)[rows], as_array(scale)[rows] = q.codes, q.scale
        else:
            as_array(codes)[rows] = static_codes(hidden, factor, offset, divide=True)
    return codes, scale


def _row(tensor: torch.Tensor | None, group: int, groups: int) -> Array | None:
    return None if tensor is None else as_array(tensor.reshape(groups, -1)[group].float())


def _check_even(name: str, length: int) -> None:
    if length % 2 or not length:
        raise OperatorError(
            f"{name} is {length}, but must be even and above 0: half is the gate, and half up"
        )


def _output_type(
    dst_type: TypeCode | None, round_mode: int | None, axis: int | None, *, is_dynamic: bool
) -> str:
    kind = code_type("dst_type", or_default(dst_type, torch.int8), "int8", *FP8)
    if kind in FP8 and not is_dynamic:
        raise unsupported(f"dst_type {kind} with quant_mode 0", "pass quant_mode=1")
    if round_mode:
        raise unsupported(f"round_mode {round_mode!r}", "use 0, which rounds ties to even")
    if axis not in (None, -1, 1):
        raise unsupported(f"activate_dim {axis}", "activate along the last axis")
    return kind


def _gate(mode: int, **constants: float) -> dict[str, Any]:
    """The keywords of `quant.swiglu`."""
    check_choice("swiglu_mode", mode, (0, 1, 2))
    if mode:
        return {**constants, "interleaved": mode == 1}
    if constants != _DEFAULT_GATE:
        raise OperatorError(
            f"clamp_limit, glu_alpha and glu_bias are {tuple(constants.values())}, but swiglu_mode "
            "0 does not use them; leave them out, or pass swiglu_mode 1 or 2"
        )
    return {}


def _groups(group_index: torch.Tensor, height: int, half: int) -> list[slice]:
    check_tensor("group_index", group_index, [torch.int64], ["G"])
    if not len(group_index):
        raise OperatorError("group_index is empty, but must hold a count for each group")
    if current_chip() != A5 and (half % 64 or half > _WIDEST_GROUPED_HALF):
        raise OperatorError(
            f"half the last axis of x is {half}, but with a group_index {current_chip()} takes a "
            f"multiple of 64 up to {_WIDEST_GROUPED_HALF}; pad it, or call once for each group"
        )
    return counted_rows("group_index", group_index.tolist(), height)


def _check_dequantisers(
    x: torch.Tensor,
    weight_scale: torch.Tensor | None,
    activation_scale: torch.Tensor | None,
    bias: torch.Tensor | None,
    groups: int,
) -> None:
    height, width = x.shape
    if x.dtype != torch.int32:
        check_absent(" unless x is int32", activation_scale=activation_scale, bias=bias)
        if weight_scale is not None:
            raise unsupported("weight_scale with a float x", "leave it out")
    if weight_scale is not None:
        check_tensor("weight_scale", weight_scale, [torch.float32], *_shapes(groups, width))
    if activation_scale is not None:
        check_tensor("activation_scale", activation_scale, [torch.float32], [height, 1], [height])
    if bias is not None:
        floats = FLOATS if current_chip() == A5 else ()
        check_tensor("bias", bias, (torch.int32, *floats), *_shapes(1, width))


def _check_quantisers(
    scale: torch.Tensor | None,
    offset: torch.Tensor | None,
    groups: int,
    half: int,
    is_dynamic: bool,
) -> None:
    shapes = _shapes(groups, half)
    if is_dynamic:
        check_absent(" with quant_mode 1", quant_offset=offset)
    else:
        shapes += [(groups, 1), (groups,)]
    if scale is not None:
        check_tensor("quant_scale", scale, FLOATS if is_dynamic else [torch.float32], *shapes)
    if offset is not None:
        check_tensor("quant_offset", offset, FLOATS, *shapes)


def _shapes(groups: int, length: int) -> list[tuple[int, ...]]:
    return [(groups, length), (length,)] if groups == 1 else [(groups, length)]
