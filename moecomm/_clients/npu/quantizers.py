"""The operators that find their own scales: per token, per channel and MX."""

from typing import Any

import numpy as np
import torch

import quant
from moecomm._clients.arguments import (
    FLOAT16S,
    FLOATS,
    OperatorError,
    TypeCode,
    check_absent,
    check_chip,
    check_choice,
    check_range,
    check_tensor,
    operator,
    or_default,
    unsupported,
)
from moecomm._clients.chips import A5
from moecomm._clients.npu.operands import FORMATS, FP4, FP8, code_type, optional_array
from moecomm._clients.npu.packing import check_int4_row
from moecomm._clients.tensors import as_array, as_tensor

_SCALE_RULES = ("ocp", "cublas")


@operator
def npu_dynamic_quant(
    input: torch.Tensor,
    *,
    smooth_scales: torch.Tensor | None = None,
    group_index: torch.Tensor | None = None,
    dst_type: TypeCode | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[torch.Tensor, ...]:
    """Returns the codes and their scales."""
    kind = code_type("dst_type", or_default(dst_type, torch.int8), "int8", "int4", *FP8)
    _refuse_nonzero(dst_type_max=dst_type_max)
    return _dynamic_quant(input, smooth_scales, group_index, kind, quant_mode, symmetric=True)


@operator
def npu_dynamic_quant_asymmetric(
    input: torch.Tensor,
    *,
    smooth_scales: torch.Tensor | None = None,
    group_index: torch.Tensor | None = None,
    dst_type: TypeCode | None = None,
    quant_mode: str = "pertoken",
    dst_type_max: float = 0.0,
) -> tuple[torch.Tensor, ...]:
    """Returns the codes, their scales and their offsets."""
    kind = code_type("dst_type", or_default(dst_type, torch.int8), "int8", "int4", *FP8)
    if kind in FP8:
        raise unsupported(f"dst_type {kind} with an offset", "use npu_dynamic_quant")
    _refuse_nonzero(dst_type_max=dst_type_max)
    return _dynamic_quant(input, smooth_scales, group_index, kind, quant_mode, symmetric=False)


def _dynamic_quant(
    x: torch.Tensor,
    smooth: torch.Tensor | None,
    group_index: torch.Tensor | None,
    kind: str,
    mode: str,
    *,
    symmetric: bool,
) -> tuple[torch.Tensor, ...]:
    check_tensor("input", x, FLOAT16S)
    check_range("the number of axes of input", x.dim(), 2, 8, "reshape it")
    if mode not in ("pertoken", "perchannel"):
        raise unsupported(f"quant_mode {mode!r}", "use 'pertoken' or 'perchannel'")
    if by_channel := mode == "perchannel":
        check_chip("quant_mode 'perchannel'", A5)
        check_absent(" with quant_mode 'perchannel'", group_index=group_index)
        if kind == "int4":
            raise unsupported("int4 with quant_mode 'perchannel'", "use int8")
        x = x.mT
    if kind == "int4":
        check_int4_row("input", x)
    if group_index is not None:
        check_tensor("group_index", group_index, [torch.int32], ["E"])
        check_range("the length of group_index", len(group_index), 1, 1024, "split the call")
        shape = len(group_index), x.shape[-1]
        check_tensor("smooth_scales", smooth, [x.dtype], shape, when=" with this group_index")
    elif smooth is not None:
        check_tensor("smooth_scales", smooth, [x.dtype], x.shape[-1:])

    q = quant.dynamic_quant(
        as_array(x),
        smooth=optional_array(smooth),
        group_index=optional_array(group_index),
        format=FORMATS[kind],
        symmetric=symmetric,
        divide=by_channel,
    )
    codes = as_tensor(q.codes.view(np.int32) if kind == "int4" else q.codes)
    per_row = (as_tensor(each) for each in (q.scale, q.offset) if each is not None)
    return codes.mT.contiguous() if by_channel else codes, *per_row


@operator
def npu_dynamic_mx_quant(
    input: torch.Tensor,
    *,
    axis: int = -1,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
    block_size: int = 32,
    scale_alg: int = 0,
    dst_type_max: float = 0.0,
    max_low_bound: float = 0.0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the codes, and scale bytes with `axis` cut to ceil(length / 64) and 2 added last."""
    rule = _mx_rule(dst_type, scale_alg, round_mode)
    _refuse_nonzero(dst_type_max=dst_type_max, max_low_bound=max_low_bound)
    if block_size != 32:
        raise unsupported(f"block_size {block_size}", "use 32")
    check_tensor("input", input, FLOATS)
    if input.dtype == torch.float32:
        raise unsupported("float32 input", "convert it to bfloat16 or float16")
    check_range("the number of axes of input", input.dim(), 1, 7, "reshape it")
    check_range("axis", axis, -input.dim(), input.dim() - 1)
    axis %= input.dim()
    if axis != input.dim() - 1 and rule["format"] in map(FORMATS.get, FP4):
        raise unsupported(f"FP4 along axis {axis}", "move that axis last")
    q = quant.mx_quant(as_array(input.movedim(axis, -1)), **rule)
    codes, scale = as_tensor(q.codes).movedim(-1, axis), as_tensor(q.scale).movedim(-2, axis)
    return codes.contiguous(), scale.contiguous()


@operator
def npu_add_rms_norm_dynamic_mx_quant(
    x1: torch.Tensor,
    x2: torch.Tensor,
    gamma: torch.Tensor,
    *,
    beta: torch.Tensor | None = None,
    epsilon: float = 1e-6,
    scale_alg: int = 0,
    round_mode: str = "rint",
    dst_type: TypeCode = 296,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
    """Returns the codes, x1 + x2, the scale bytes, and rstd, which is empty without gradients."""
    rule = _mx_rule(dst_type, scale_alg, round_mode)
    check_tensor("x1", x1, FLOAT16S)
    check_range("the number of axes of x1", x1.dim(), 1, 7, "reshape it")
    check_tensor("x2", x2, [x1.dtype], x1.shape, when=", like x1")
    check_tensor("gamma", gamma, [x1.dtype, torch.float32], x1.shape[-1:])
    if beta is not None:
        check_tensor("beta", beta, [gamma.dtype], gamma.shape, when=", like gamma")
    if x1.requires_grad != x2.requires_grad:
        raise OperatorError(
            f"x1.requires_grad is {x1.requires_grad} and x2.requires_grad is {x2.requires_grad}, "
            "but they must agree; detach one"
        )
    out = quant.add_rms_norm_mx_quant(
        as_array(x1), as_array(x2), as_array(gamma), optional_array(beta), epsilon=epsilon, **rule
    )
    total, rstd = as_tensor(out.x), as_tensor(np.empty(0, np.float32))
    if x1.requires_grad:
        total, rstd = _WithoutBackward.apply(total, x1, x2), as_tensor(out.rstd)
    return as_tensor(out.y.codes), total, as_tensor(out.y.scale), rstd


class _WithoutBackward(torch.autograd.Function):  # type: ignore[misc]
    """Keeps a result in the graph, so that its gradient is refused and not silently dropped."""

    @staticmethod
    def forward(_: Any, result: torch.Tensor, *inputs: torch.Tensor) -> torch.Tensor:
        return result.clone()

    @staticmethod
    def backward(_: Any, gradient: torch.Tensor) -> None:
        raise unsupported("the gradient of npu_add_rms_norm_dynamic_mx_quant", "detach its inputs")


def _mx_rule(dst_type: TypeCode, scale_alg: int, round_mode: str) -> dict[str, Any]:
    """The same choices, as `quant`'s keywords."""
    check_chip("MX quantisation", A5)
    kind = code_type("dst_type", dst_type, *FP8, *FP4)
    if scale_alg == 2:
        raise unsupported("scale_alg 2", "use 0, or 1 with FP8")
    check_choice("scale_alg", scale_alg, (0, 1) if kind in FP8 else (0,), f" for {kind}")
    roundings = ("rint",) if kind in FP8 else ("rint", "round", "floor")
    check_choice("round_mode", round_mode, roundings, f" for {kind}")
    return {"format": FORMATS[kind], "scale_alg": _SCALE_RULES[scale_alg], "rounding": round_mode}


def _refuse_nonzero(**arguments: float) -> None:
    for name, value in arguments.items():
        if value:
            raise unsupported(f"{name} {value}", "leave it at 0")
