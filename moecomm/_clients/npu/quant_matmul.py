"""npu_quant_matmul: the combinations of types that a device takes, and where each scale goes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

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
    check_tensor,
    operator,
    or_default,
    refuse_unsupported,
    type_name,
    unsupported,
)
from moecomm._clients.chips import A5, current_chip
from moecomm._clients.npu.formulas import int8_by_int4
from moecomm._clients.npu.operands import (
    FORMATS,
    FP4,
    FP8,
    WORDS,
    Operand,
    check_depths,
    code_type,
    is_mx,
    is_transposed,
    mx_scale,
    numpy_type,
)
from moecomm._clients.npu.packing import packed_scale
from moecomm._clients.tensors import as_array, as_tensor

_A8W4_GROUP = 256
_FP8_BLOCK = 128
_OFFSET_BITS = quant.pack_scale(0, offset=-1) ^ quant.pack_scale(0)  # -1 sets them all

# Multiplies two matrices, and takes `bias` and `dtype` as keywords.
Multiply = Callable[..., Array]


@dataclass(frozen=True)
class _Call:
    x1: Operand
    x2: Operand
    scale: torch.Tensor
    offset: torch.Tensor | None
    token_scale: torch.Tensor | None
    bias: torch.Tensor | None
    dtype: torch.dtype
    group_sizes: Sequence[int]

    @property
    def sizes(self) -> tuple[int, int, int]:
        """M, K and N."""
        return self.x1.shape[-2], self.x1.shape[-1], self.x2.shape[-1]

    @property
    def when(self) -> str:
        tokens = "without" if self.token_scale is None else "with"
        result = type_name("output_dtype", self.dtype)
        return f" for {self.x1.kind} by {self.x2.kind} to {result}, {tokens} a pertoken_scale"

    def check(
        self,
        results: Sequence[torch.dtype],
        biases: Sequence[torch.dtype],
        group_sizes: tuple[int, int, int] = (0, 0, 0),
    ) -> None:
        """A group size of 0 asks the device to work it out from the shapes."""
        check_choice("output_dtype", self.dtype, results, self.when)
        if self.bias is not None:
            check_tensor("bias", self.bias, biases, when=self.when)
        given = list(self.group_sizes) or [0, 0, 0]
        if len(given) != 3 or any(a not in (0, b) for a, b in zip(given, group_sizes, strict=True)):
            raise unsupported(f"group_sizes {given} with these scales", f"use {list(group_sizes)}")


@operator
def npu_quant_matmul(
    x1: torch.Tensor,
    x2: torch.Tensor,
    scale: torch.Tensor,
    *,
    offset: torch.Tensor | None = None,
    pertoken_scale: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    output_dtype: TypeCode | None = None,
    x1_dtype: TypeCode | None = None,
    x2_dtype: TypeCode | None = None,
    pertoken_scale_dtype: TypeCode | None = None,
    scale_dtype: TypeCode | None = None,
    group_sizes: Sequence[int] | None = None,
    y_scale: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns x1 [..., M, K] @ x2 [..., K, N], scaled. The leading axes broadcast."""
    refuse_unsupported(y_scale=y_scale)
    left, right = Operand.checked("x1", x1, x1_dtype), Operand.checked("x2", x2, x2_dtype)
    check_depths("x1", left, "x2", right)
    for name, operand in (("x1", left), ("x2", right)):
        if 0 in operand.shape:
            raise OperatorError(
                f"{name} has shape {operand.shape}, but must not be empty; skip the call"
            )
    results = "int8", "int32", "float16", "bfloat16", "float32"
    dtype = getattr(torch, code_type("output_dtype", or_default(output_dtype, 1), *results))
    call = _Call(left, right, scale, offset, pertoken_scale, bias, dtype, group_sizes or ())
    if not isinstance(scale, torch.Tensor):
        raise OperatorError(f"scale is {scale!r}, but must be a tensor")
    if is_mx(scale=(scale, scale_dtype), pertoken_scale=(pertoken_scale, pertoken_scale_dtype)):
        return _over_batches(call, _mx(call))
    if (left.kind, right.kind) == ("int8", "int4"):
        return _a8w4(call)
    if left.kind in FP8 and right.kind in FP8:
        return _over_batches(call, _fp8_blocks(call) if scale.dim() == 2 else _fp8(call))
    if left.kind == right.kind and left.kind not in FP4:
        return _over_batches(call, _integers(call))
    raise OperatorError(
        f"x1 is {left.kind} and x2 is {right.kind}, but they must both be int8, int4 or FP8, "
        "or int8 and int4; FP4 needs MX scales"
    )


def _over_batches(call: _Call, multiply: Multiply) -> torch.Tensor:
    height, _, width = call.sizes
    try:
        batch = np.broadcast_shapes(call.x1.shape[:-2], call.x2.shape[:-2])
    except ValueError:
        raise OperatorError(
            f"x1 has shape {call.x1.shape} and x2 {call.x2.shape}, but their leading axes must "
            "be equal or 1"
        ) from None
    biases = None
    if call.bias is not None:
        per_batch = [(*batch, 1, width)] if len(batch) == 1 else []
        check_tensor("bias", call.bias, [call.bias.dtype], [width], *per_batch)
        biases = np.broadcast_to(as_array(call.bias), (*batch, 1, width))[..., 0, :]
    a, b = (np.broadcast_to(x.values(), (*batch, *x.shape[-2:])) for x in (call.x1, call.x2))
    out = np.empty((*batch, height, width), numpy_type(call.dtype))
    for at in np.ndindex(batch):
        bias = None if biases is None else biases[at]
        out[at] = multiply(a[at], b[at], bias=bias, dtype=out.dtype)
    return as_tensor(out)


def _integers(call: _Call) -> Multiply:
    has_tokens = call.token_scale is not None
    if call.x1.kind == "int4":
        if call.scale.dim() == 2:
            raise unsupported("int4 by int4 with a scale for each group", "scale by channel")
        if is_transposed(call.x1.tensor) or not call.x1.tensor.is_contiguous():
            raise OperatorError("x1 is strided, but int4 must be packed along K and contiguous")
    results: Sequence[torch.dtype] = (
        FLOAT16S if has_tokens else (torch.int8, torch.int32, *FLOAT16S)
    )
    if call.x1.kind == "int4" and not has_tokens:
        results = (torch.float16,)
    floats = [torch.float32, torch.bfloat16]
    if call.dtype == torch.int32:
        scales, biases = floats, [torch.int32]
    elif call.dtype == torch.bfloat16:
        words = WORDS if current_chip() == A5 and not has_tokens else ()
        scales, biases = [*floats, *words], [torch.int32, *floats]
    elif has_tokens:
        scales, biases = [torch.float32], [torch.int32, *FLOATS]
    else:
        scales, biases = [torch.float32, *WORDS], [torch.int32]
    call.check(results, biases)
    packs = not has_tokens and call.dtype in (torch.int8, torch.float16)
    scale = _channel_scale(call, scales, packs=packs)
    if call.dtype == torch.int32:
        return quant.quant_matmul  # the device demands a scale, but returns the bare sums
    return partial(quant.quant_matmul, a_scale=_token_scale(call), b_scale=scale)


def _fp8(call: _Call) -> Multiply:
    call.check(FLOATS, [torch.float32])
    packs = call.token_scale is None
    scale = _channel_scale(call, [torch.float32, *(WORDS if packs else ())], packs=packs)
    return partial(quant.quant_matmul, a_scale=_token_scale(call), b_scale=scale)


def _channel_scale(call: _Call, dtypes: Sequence[torch.dtype], *, packs: bool) -> Array:
    """With `packs`, torch_npu turns a float32 scale into words itself, which cuts it."""
    shapes = [1], [call.sizes[2]]
    packed_shapes = [[1, call.sizes[2]]] if call.scale.dtype in WORDS else []
    check_tensor("scale", call.scale, dtypes, *shapes, *packed_shapes, when=call.when)
    if call.dtype != torch.int8:
        check_absent(" unless the result is int8", offset=call.offset)
    elif call.offset is not None:
        check_tensor("offset", call.offset, [torch.float32], *shapes)
    scale = as_array(call.scale).ravel()
    if call.scale.dtype in WORDS:
        scale = _with_offset(scale.view(np.uint64), call.offset)
    elif packs:
        scale = packed_scale(scale, call.offset)
    return scale.reshape(()) if scale.size == 1 else scale


def _with_offset(words: Array, offset: torch.Tensor | None) -> Array:
    """Clients often give an offset twice, in the words and beside them. It is added once."""
    if offset is None:
        return words
    repacked = packed_scale(words.astype(np.uint32).view(np.float32), offset)
    if (words & _OFFSET_BITS).any() and ((words ^ repacked) & _OFFSET_BITS).any():
        raise OperatorError("offset differs from the offset packed in scale; pass only one")
    return repacked


def _token_scale(call: _Call) -> Array | None:
    if call.token_scale is None:
        return None
    height = call.sizes[0]
    per_tensor = [[1]] if call.x1.kind in FP8 else []
    check_tensor("pertoken_scale", call.token_scale, [torch.float32], [height], *per_tensor)
    scale = as_array(call.token_scale)
    if per_tensor and scale.size == call.scale.numel() == 1:
        return scale.reshape(())
    return np.broadcast_to(scale, height)


def _a8w4(call: _Call) -> torch.Tensor:
    height, depth, width = call.sizes
    check_absent(call.when, bias=call.bias)
    call.check(FLOAT16S, (), (1, 1, _A8W4_GROUP))
    if len(call.x1.shape) + len(call.x2.shape) > 4 or is_transposed(call.x2.tensor):
        raise OperatorError(
            f"x1 holds {call.x1.shape} elements and x2 {call.x2.shape}, but int8 by int4 takes "
            "two matrices, with x2 packed along N"
        )
    if depth % _A8W4_GROUP:
        raise OperatorError(f"K is {depth}, but must be a multiple of 256{call.when}; pad it")
    check_tensor("scale", call.scale, WORDS, [depth // _A8W4_GROUP, width], when=call.when)
    check_tensor("offset", call.offset, [torch.float32], [width], when=call.when)
    check_tensor("pertoken_scale", call.token_scale, [torch.float32], [height, 1])
    out = int8_by_int4(
        call.x1.values(),
        call.x2.values(),
        words=as_array(call.scale).view(np.uint64),
        token_scale=as_array(call.token_scale).ravel(),
        bias=as_array(call.offset),
        dtype=numpy_type(call.dtype),
    )
    return as_tensor(out)


def _mx(call: _Call) -> Multiply:
    height, depth, width = call.sizes
    for name, operand in (("x1", call.x1), ("x2", call.x2)):
        check_choice(f"the type of {name}", operand.kind, FP8 + FP4, " with MX scales")
    check_absent(" with MX scales", offset=call.offset)
    call.check(FLOATS, FLOATS, (1, 1, 32))
    if call.scale.dim() > 3:
        raise unsupported("a scale for each batch", "call once for each")
    pairs = -(-depth // 64)
    a_scale = mx_scale("pertoken_scale", call.token_scale, (height, pairs, 2))
    b_scale = mx_scale("scale", call.scale, (pairs, width, 2))
    _check_stored_alike(call)
    return partial(quant.quant_matmul, a_scale=a_scale, b_scale=b_scale)


def _fp8_blocks(call: _Call) -> Multiply:
    """x2 has a scale for each 128 by 128 block, and x1 for each such block or each of its rows."""
    height, _, width = call.sizes
    tall, deep, wide = (-(-size // _FP8_BLOCK) for size in call.sizes)
    check_absent(" with block scales", offset=call.offset, bias=call.bias)
    check_tensor("scale", call.scale, [torch.float32], [deep, wide])
    check_tensor("pertoken_scale", call.token_scale, [torch.float32], [height, deep], [tall, deep])
    a_scale, b_scale = as_array(call.token_scale), as_array(call.scale).T
    asks_for_blocks = list(call.group_sizes[:1]) == [_FP8_BLOCK] and len(a_scale) == tall
    rows = _FP8_BLOCK if len(a_scale) != height or asks_for_blocks else 1
    call.check(FLOATS, (), (rows, _FP8_BLOCK, _FP8_BLOCK))
    _check_stored_alike(call)

    def in_blocks(codes: Array, scale: Array, kind: str) -> quant.Quantized:
        return quant.Quantized(
            codes=codes, scale=scale, format=FORMATS[kind], shape=codes.shape, block=_FP8_BLOCK
        )

    a_scale, b_scale = a_scale.repeat(rows, 0)[:height], b_scale.repeat(_FP8_BLOCK, 0)[:width]
    return lambda a, b, **keywords: quant.quant_matmul(
        in_blocks(a, a_scale, call.x1.kind),
        in_blocks(b.T, b_scale, call.x2.kind),
        transpose_b=True,
        **keywords,
    )


def _check_stored_alike(call: _Call) -> None:
    """A block scale's first two axes must lie in memory in the order of its operand's last two."""
    for name, operand, scale in (("x1", call.x1, call.token_scale), ("x2", call.x2, call.scale)):
        assert scale is not None
        if 1 in (*operand.tensor.shape[-2:], *scale.shape[:2]):
            continue
        if is_transposed(operand.tensor) != (scale.stride(0) < scale.stride(1)):
            raise OperatorError(
                f"{name} has strides {operand.tensor.stride()} and its scale {scale.stride()}, but "
                "both or neither must be transposed in memory; store them in the same order"
            )
