"""npu_grouped_matmul: how its lists of tensors are cut into groups, and the results joined."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import torch

from moecomm._clients.arguments import (
    OperatorError,
    TypeCode,
    check_absent,
    check_choice,
    check_range,
    operator,
    or_default,
    refuse_unsupported,
    unsupported,
)
from moecomm._clients.npu.group_lists import LIST_TYPES, PAIRS, RUNNING_SUMS, listed_rows
from moecomm._clients.npu.group_product import ACTIVATIONS, FLOAT_KINDS, GroupProduct
from moecomm._clients.npu.operands import (
    WORDS,
    Operand,
    check_depths,
    code_type,
    is_mx,
    is_transposed,
)
from moecomm._clients.tensors import unwritten

Tensors: TypeAlias = Sequence[torch.Tensor]
_UNGROUPED, _BY_ROWS, _BY_DEPTH = -1, 0, 2
_MOST_TENSORS, _MOST_GROUPS = 128, 1024


@operator
def npu_grouped_matmul(
    x: Tensors,
    weight: Tensors,
    *,
    bias: Tensors | None = None,
    scale: Tensors | None = None,
    offset: Tensors | None = None,
    antiquant_scale: Tensors | None = None,
    antiquant_offset: Tensors | None = None,
    per_token_scale: Tensors | None = None,
    group_list: torch.Tensor | Sequence[int] | None = None,
    activation_input: Tensors | None = None,
    activation_quant_scale: Tensors | None = None,
    activation_quant_offset: Tensors | None = None,
    split_item: int = 0,
    group_type: int | None = None,
    group_list_type: int = 0,
    act_type: int = 0,
    tuning_config: Sequence[int] | None = None,
    output_dtype: TypeCode | None = None,
    x_dtype: TypeCode | None = None,
    weight_dtype: TypeCode | None = None,
    scale_dtype: TypeCode | None = None,
    per_token_scale_dtype: TypeCode | None = None,
) -> list[torch.Tensor]:
    """Returns the products: apart for `split_item` 0 and 1, and in one tensor for 2 and 3."""
    unused = {
        "offset": offset,
        "activation_input": activation_input,
        "activation_quant_scale": activation_quant_scale,
        "activation_quant_offset": activation_quant_offset,
    }
    refuse_unsupported(**{name: _listed(name, each) or None for name, each in unused.items()})
    check_choice("split_item", split_item, range(4))
    check_choice("group_list_type", group_list_type, LIST_TYPES)
    check_choice("act_type", act_type, (0, *ACTIVATIONS))
    xs, weights = _operands("x", x, x_dtype), _operands("weight", weight, weight_dtype)
    scales, tokens = _listed("scale", scale), _listed("per_token_scale", per_token_scale)
    if group_list is not None and not isinstance(group_list, torch.Tensor):
        _check_python_list(group_list, group_list_type, group_type, scales, tokens)
        group_list, group_type = torch.tensor(group_list, dtype=torch.int64, device="cpu"), _BY_ROWS
    check_choice("group_type", group_type, (_UNGROUPED, _BY_ROWS, _BY_DEPTH), "; 0 groups the rows")
    if xs[0].kind != "int8":
        # On a device this only guides the choice of tiles, so there is nothing to apply.
        check_absent(" unless x is int8", tuning_config=tuning_config or None)
        check_choice("group_list_type", group_list_type, LIST_TYPES[:PAIRS], " unless x is int8")

    results = "int8", "int32", *FLOAT_KINDS
    dtype = code_type("output_dtype", or_default(output_dtype, xs[0].tensor.dtype), *results)
    shared = GroupProduct(
        x=xs[0],
        weight=weights[0],
        dtype=getattr(torch, dtype),
        act_type=act_type,
        is_mx=is_mx(
            scale=(next(iter(scales), None), scale_dtype),
            per_token_scale=(next(iter(tokens), None), per_token_scale_dtype),
        ),
    )
    products = _per_weight(
        shared,
        weights,
        bias=bias,
        scale=scale,
        antiquant_scale=antiquant_scale,
        antiquant_offset=antiquant_offset,
    )
    if tokens and len(tokens) != len(xs):
        raise OperatorError(f"per_token_scale has {len(tokens)} tensors, but x has {len(xs)}")
    is_stacked = len(weights[0].shape) == 3
    call = _Call(xs, tokens, products, is_stacked, group_list, group_list_type, split_item)
    if group_type == _BY_DEPTH:
        return call.by_depth()
    if any(is_transposed(each.tensor) and 1 not in each.shape[-2:] for each in xs):
        raise OperatorError(
            "x is transposed in memory, which needs group_type 2; use .contiguous()"
        )
    return call.by_rows() if group_type == _BY_ROWS else call.ungrouped()


@dataclass(frozen=True)
class _Call:
    """`products` has one for each weight matrix, and each still lacks its rows."""

    xs: list[Operand]
    token_scales: Tensors
    products: list[GroupProduct]
    is_stacked: bool
    group_list: torch.Tensor | None
    list_type: int
    split_item: int

    def ungrouped(self) -> list[torch.Tensor]:
        when = " with group_type -1"
        check_absent(when, group_list=self.group_list)
        check_choice("split_item", self.split_item, (0, 1), when)
        check_choice("group_list_type", self.list_type, [RUNNING_SUMS], when)
        return self._pairwise()

    def by_rows(self) -> list[torch.Tensor]:
        self._check_matrices()
        if len(self.xs) > 1:
            return self._joined_pairs()
        height = self.xs[0].shape[0]
        groups = listed_rows(self.group_list, self.list_type, len(self.products), height)
        for tokens in self.token_scales:
            if tokens.shape[:1] != (height,):
                raise OperatorError(
                    f"per_token_scale has shape {tuple(tokens.shape)}, but x has {height} rows"
                )
        if self.split_item < 2:
            when = " with split_item 0 or 1"
            check_choice("group_list_type", self.list_type, [RUNNING_SUMS], when)
            return [self._product(group, 0, rows) for group, rows in groups]
        out = unwritten((height, self._width()), self.products[0].dtype)
        # Whether the arguments are refused must not depend on which experts got tokens.
        for group in range(1 if self.is_stacked else len(self.products)):
            self._product(group, 0, slice(0))
        for group, rows in groups:
            if rows.stop > rows.start:
                out[rows] = self._product(group, 0, rows)
        return [out]

    def by_depth(self) -> list[torch.Tensor]:
        when = " with group_type 2"
        self._check_matrices()
        if len(self.xs) > 1 or len(self.products) > 1 or self.is_stacked or self.split_item < 2:
            raise unsupported(f"this form{when}", "pass one matrix each, and split_item 2 or 3")
        (x,), (product,) = self.xs, self.products
        check_choice("the type of x", x.kind, FLOAT_KINDS, when)
        check_choice("the type of weight", product.weight.kind, [x.kind], when)
        check_absent(when, bias=product.bias, per_token_scale=self.token_scales or None)
        check_depths("x", x, "weight", product.weight)
        count = 0 if self.group_list is None else self.group_list.numel()
        check_range("the length of group_list", count, 1, _MOST_GROUPS)
        parts = [
            replace(product, x=x[:, span], weight=product.weight[span]).result()
            for _, span in listed_rows(self.group_list, self.list_type, count, x.shape[1])
        ]
        return [torch.stack(parts)]

    def _joined_pairs(self) -> list[torch.Tensor]:
        check_choice("split_item", self.split_item, (2, 3), " for several x with group_type 0")
        self._width()
        if self.group_list is not None:
            heights = [each.shape[0] for each in self.xs]
            groups = listed_rows(self.group_list, self.list_type, len(heights), sum(heights))
            listed = [(group, rows.stop - rows.start) for group, rows in groups]
            if listed != list(enumerate(heights)):
                raise OperatorError(
                    f"group_list is {self.group_list.tolist()}, but the tensors of x have "
                    f"{heights} rows; make them agree, or leave it out"
                )
        return [torch.cat(self._pairwise())]

    def _pairwise(self) -> list[torch.Tensor]:
        if self.is_stacked or len(self.xs) != len(self.products):
            raise OperatorError(
                f"x has {len(self.xs)} tensors, so weight must be a list of as many matrices"
            )
        if len({len(each.shape) for each in self.xs}) > 1:
            raise OperatorError("the tensors of x must have the same number of axes; reshape them")
        return [
            self._product(at, at, slice(None)).unflatten(0, each.shape[:-1])
            for at, each in enumerate(self.xs)
        ]

    def _product(self, group: int, source: int, rows: slice) -> torch.Tensor:
        x = replace(self.xs[source], tensor=self.xs[source].tensor.flatten(0, -2)[rows])
        tokens = self.token_scales[source][rows] if self.token_scales else None
        return replace(self.products[group], x=x, per_token_scale=tokens).result()

    def _check_matrices(self) -> None:
        for each in self.xs:
            if len(each.shape) != 2:
                raise OperatorError(f"x has shape {each.shape}, but groups need (M, K); reshape it")

    def _width(self) -> int:
        widths = sorted({product.weight.shape[1] for product in self.products})
        if len(widths) > 1:
            raise OperatorError(
                f"the weights have {widths} columns, but one result needs the same number in each"
            )
        return widths[0]


def _listed(name: str, tensors: Tensors | None) -> Tensors:
    if tensors is None:
        return ()
    if not isinstance(tensors, list | tuple) or not all(map(torch.is_tensor, tensors)):
        raise OperatorError(f"{name} must be a list of tensors; for one, pass [{name}]")
    check_range(f"the length of {name}", len(tensors), 0, _MOST_TENSORS, "stack the groups")
    return tensors


def _operands(name: str, tensors: Tensors, code: TypeCode | None) -> list[Operand]:
    operands = [Operand.checked(name, each, code, *FLOAT_KINDS) for each in _listed(name, tensors)]
    if not operands:
        raise OperatorError(f"{name} is empty, but must hold a tensor or more")
    if len({each.kind for each in operands}) > 1:
        raise OperatorError(f"the tensors of {name} must have one dtype; convert them")
    return operands


def _per_weight(
    shared: GroupProduct, weights: list[Operand], **lists: Tensors | None
) -> list[GroupProduct]:
    """One weight [G, K, N] has one tensor [G, ...] in each list. Several have a tensor each."""
    given = {name: each for name, tensors in lists.items() if (each := _listed(name, tensors))}
    for name, tensors in given.items():
        if len(tensors) != len(weights):
            raise OperatorError(f"{name} has {len(tensors)} tensors, but weight has {len(weights)}")
    if len(weights) == 1 and len(weights[0].shape) == 3:
        groups = weights[0].shape[0]
        check_range("the number of groups", groups, 1, _MOST_GROUPS, "split the call")
        for name, (stack,) in given.items():
            if stack.shape[:1] != (groups,):
                raise OperatorError(
                    f"{name} has shape {tuple(stack.shape)}, but its first axis must be the "
                    f"{groups} groups of weight"
                )
        given = {name: stack.unbind() for name, (stack,) in given.items()}
        weights = [weights[0][group] for group in range(groups)]
    elif odd := [each.shape for each in weights if len(each.shape) != 2]:
        raise OperatorError(
            f"weight holds a tensor of shape {odd[0]}, but must be one (G, K, N) or several (K, N)"
        )
    elif len({is_transposed(each.tensor) for each in weights if 1 not in each.tensor.shape}) > 1:
        raise OperatorError("only some weights are transposed in memory; store them all alike")
    return [
        replace(shared, weight=weight, **{name: each[group] for name, each in given.items()})
        for group, weight in enumerate(weights)
    ]


def _check_python_list(
    ends: Sequence[int], list_type: int, group_type: int | None, scales: Tensors, tokens: Tensors
) -> None:
    """A list in place of a tensor selects an older operator, which can do less."""
    when = " unless group_list is a tensor"
    if not isinstance(ends, list | tuple) or not all(hasattr(end, "__index__") for end in ends):
        raise OperatorError("group_list must be an int64 tensor or a list of integers")
    check_choice("group_list_type", list_type, [RUNNING_SUMS], when)
    check_choice("group_type", group_type, (None, _BY_ROWS), when)
    check_absent(when, per_token_scale=tokens or None)
    for scale in scales:
        check_choice("the dtype of scale", scale.dtype, WORDS, when)
