"""One group of npu_grouped_matmul: the combinations of types that a device takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

import quant
from moecomm._arrays import Array
from moecomm._clients.arguments import (
    FLOAT16S,
    FLOATS,
    OperatorError,
    check_absent,
    check_choice,
    check_tensor,
    type_name,
    unsupported,
)
from moecomm._clients.chips import A5, current_chip
from moecomm._clients.npu.formulas import int8_by_int4
from moecomm._clients.npu.operands import (
    FP4,
    FP8,
    WORDS,
    Operand,
    check_depths,
    mx_scale,
    numpy_type,
    optional_array,
)
from moecomm._clients.tensors import as_tensor

FLOAT_KINDS = ("float16", "bfloat16", "float32")
ACTIVATIONS: dict[int, Callable[[torch.Tensor], torch.Tensor]] = {
    1: torch.relu,
    2: partial(torch.nn.functional.gelu, approximate="tanh"),
    4: lambda x: x * torch.sigmoid(1.702 * x),
    5: torch.nn.functional.silu,
}


@dataclass(frozen=True, kw_only=True)
class GroupProduct:
    """x [M, K] by weight [K, N], with that group's part of every other argument."""

    x: Operand
    weight: Operand
    dtype: torch.dtype
    act_type: int = 0
    is_mx: bool = False
    per_token_scale: torch.Tensor | None = None
    bias: torch.Tensor | None = None
    scale: torch.Tensor | None = None
    antiquant_scale: torch.Tensor | None = None
    antiquant_offset: torch.Tensor | None = None

    def result(self) -> torch.Tensor:
        check_depths("x", self.x, "a group's weight", self.weight)
        kinds = self.x.kind, self.weight.kind
        if self.act_type and (kinds != ("int8", "int8") or self.per_token_scale is None):
            raise OperatorError(
                f"act_type is {self.act_type}, but must be 0{self._when}; "
                "only int8 with a per_token_scale takes an activation"
            )
        if kinds[0] in FLOAT_KINDS:
            self._check_absent("scale", "per_token_scale")
            return self._floats()
        if kinds[1] in FP4 and self.antiquant_scale is not None:
            raise unsupported("FP4 weights with an antiquant_scale", "pass MX scales as scale")
        self._check_absent("antiquant_scale", "antiquant_offset")
        if self.is_mx and set(kinds) <= {*FP8, *FP4}:
            return self._mx()
        if kinds == ("int8", "int4"):
            return self._a8w4()
        if set(kinds) <= set(FP8) or kinds in (("int8", "int8"), ("int4", "int4")):
            return self._scaled()
        raise self._no_pair()

    @property
    def _when(self) -> str:
        result = type_name("output_dtype", self.dtype)
        return f" for {self.x.kind} by {self.weight.kind} to {result} on {current_chip()}"

    def _no_pair(self) -> OperatorError:
        return OperatorError(
            f"x is {self.x.kind} and weight is {self.weight.kind}, but they must have one type, "
            "or be 16-bit floats by integers, or int8 by int4; FP4 needs MX scales"
        )

    def _check_absent(self, *names: str) -> None:
        check_absent(self._when, **{name: getattr(self, name) for name in names})

    def _part(
        self, name: str, dtypes: Sequence[torch.dtype], *shapes: Sequence[int | str]
    ) -> Array:
        label = name if name == "per_token_scale" else f"a group's {name}"
        check_tensor(label, getattr(self, name), dtypes, *shapes, when=self._when)
        array = optional_array(getattr(self, name))
        assert array is not None
        return array

    def _bias(self, *dtypes: torch.dtype) -> Array | None:
        return None if self.bias is None else self._part("bias", dtypes, self.weight.shape[1:])

    def _check_result(self, *dtypes: torch.dtype) -> None:
        check_choice(
            "output_dtype", self.dtype, dtypes, f" for {self.x.kind} by {self.weight.kind}"
        )

    def _check_groups(self, name: str, groups: int) -> None:
        depth = self.weight.shape[0]
        if not groups or depth % groups:
            raise OperatorError(f"{name} has {groups} groups, which must divide K = {depth}")

    def _multiply(self, weight: Array, **keywords: Any) -> torch.Tensor:
        dtype = numpy_type(torch.float32 if self.act_type else self.dtype)
        out = as_tensor(quant.quant_matmul(self.x.values(), weight, dtype=dtype, **keywords))
        return ACTIVATIONS[self.act_type](out).to(self.dtype) if self.act_type else out

    def _floats(self) -> torch.Tensor:
        own = self.x.tensor.dtype
        self._check_result(own)
        biases = [torch.float16] if own == torch.float16 else [torch.float32]
        bias = self._bias(
            *(dict.fromkeys([own, torch.float32]) if current_chip() == A5 else biases)
        )
        if own in FLOAT16S and self.weight.kind in ("int8", "int4"):
            return self._multiply(self._widened_weight(), bias=bias)
        if self.weight.kind in FP8 + FP4:
            raise unsupported(f"{self.x.kind} by {self.weight.kind}", "quantise x too")
        if self.weight.kind != self.x.kind:
            raise self._no_pair()
        self._check_absent("antiquant_scale", "antiquant_offset")
        if own in FLOAT16S:
            return self._multiply(self.weight.values(), bias=bias)
        product = self.x.tensor.detach() @ self.weight.tensor.detach()
        return product if bias is None else product + as_tensor(bias)

    def _widened_weight(self) -> Array:
        """(weight + antiquant_offset) * antiquant_scale, rounded to the type of x."""
        (depth, width), own = self.weight.shape, self.x.tensor.dtype
        by_group: list[list[int | str]] = [["G", width]] if self.weight.kind == "int4" else []
        scale = self._part("antiquant_scale", [own], [width], *by_group)
        offset = np.zeros_like(scale)
        if self.antiquant_offset is not None:
            offset = self._part("antiquant_offset", [own], scale.shape)
        scale, offset = (np.atleast_2d(each).T.astype(np.float32) for each in (scale, offset))
        groups = scale.shape[1]
        self._check_groups("antiquant_scale", groups)
        codes = self.weight.values().T.reshape(width, groups, depth // groups)
        q = quant.Quantized(
            codes=codes, scale=scale, offset=-offset, format="int8", shape=codes.shape
        )
        return q.dequantize().reshape(width, depth).astype(numpy_type(own)).T

    def _scaled(self) -> torch.Tensor:
        height, width = self.x.shape[0], self.weight.shape[1]
        scales, biases = self._scale_and_bias_types()
        bias = self._bias(*biases)
        if not scales:
            self._check_absent("scale", "per_token_scale")
            return self._multiply(self.weight.values(), bias=bias)
        if self.x.kind in FP8 and self.scale is not None and self.scale.dim() == 2:
            raise unsupported("FP8 with a scale for each block", "use MX or a scale per channel")
        per_tensor: list[list[int]] = [[], [1]] if current_chip() == A5 else []
        scale = np.broadcast_to(self._part("scale", scales, [width], *per_tensor), width)
        tokens = None
        if self.per_token_scale is not None:
            tokens = self._part("per_token_scale", [torch.float32], [height])
        return self._multiply(self.weight.values(), a_scale=tokens, b_scale=scale, bias=bias)

    def _scale_and_bias_types(self) -> tuple[Sequence[torch.dtype], Sequence[torch.dtype]]:
        if self.x.kind == "int4":
            self._check_result(*FLOAT16S)
            self._check_absent("bias")
            return WORDS, ()
        is_950 = current_chip() == A5
        words = WORDS if is_950 and self.per_token_scale is None else ()
        if self.x.kind in FP8:
            self._check_result(*FLOATS)
            return (torch.float32, *words), [torch.float32]
        self._check_result(torch.int8, torch.int32, *FLOAT16S)
        if self.dtype == torch.int32:
            return (), [torch.int32]
        if self.dtype == torch.int8:
            self._check_absent("per_token_scale")
            return WORDS, [torch.int32]
        scales = [torch.bfloat16] if self.dtype == torch.bfloat16 else []
        if self.dtype == torch.float16 or is_950:
            scales.append(torch.float32)
        return (*scales, *words), (torch.int32, *FLOATS)

    def _a8w4(self) -> torch.Tensor:
        height, width = self.x.shape[0], self.weight.shape[1]
        self._check_result(*FLOAT16S)
        words = self._part("scale", WORDS, ["G", width])
        self._check_groups("scale", len(words))
        tokens = self._part("per_token_scale", [torch.float32], [height], [height, 1])
        out = int8_by_int4(
            self.x.values(),
            self.weight.values(),
            words=words,
            token_scale=tokens.ravel(),
            bias=self._part("bias", [torch.float32], [width]),
            dtype=numpy_type(self.dtype),
        )
        return as_tensor(out)

    def _mx(self) -> torch.Tensor:
        (height, depth), width = self.x.shape, self.weight.shape[1]
        self._check_result(*FLOATS)
        pairs = -(-depth // 64)
        return self._multiply(
            self.weight.values(),
            a_scale=mx_scale("per_token_scale", self.per_token_scale, (height, pairs, 2)),
            b_scale=mx_scale("a group's scale", self.scale, (pairs, width, 2)),
            bias=self._bias(torch.float32),
        )
