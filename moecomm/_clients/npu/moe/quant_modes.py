"""Dispatch's `quant_mode`: the codes and scales that each (token, expert) pair travels as."""

from functools import partial

import numpy as np
import torch

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._clients.arguments import (
    TypeCode,
    check_absent,
    check_choice,
    check_tensor,
    type_name,
    unsupported,
)
from moecomm._clients.chips import A2, A5, current_chip
from moecomm._clients.npu.formulas import static_codes
from moecomm._clients.npu.moe.layer import Layer, refused_by_hierarchy
from moecomm._clients.npu.operands import FORMATS, FP4, FP8
from moecomm._clients.tensors import as_array

_PLAIN, _STATIC, _PER_TOKEN, _PER_BLOCK, _MX, _MX_CLIP = range(6)
# The types that `y_dtype` may name in each mode.
_A5_TYPES = {
    _STATIC: ("int8",),
    _PER_TOKEN: ("int8", *FP8),
    _PER_BLOCK: FP8,
    _MX: FP8 + FP4,
    _MX_CLIP: FP8,
}
_BLOCK = 128


def encoded(
    layer: Layer, x: Array, mode: int, y_dtype: TypeCode | None, scales: torch.Tensor | None
) -> tuple[Array, Array | None]:
    """A row of codes for each of `layer.route.pairs`, and their scales if the mode has any."""
    kind = _checked_type(mode, y_dtype, x.dtype.name)
    table = _checked_table(layer, mode, scales)
    tokens, ks = np.divmod(layer.route.pairs, layer.spec.terms)
    if mode == _PLAIN:
        return x[tokens], None
    format = FORMATS[kind]
    if table is None:
        codes, found = _quantized(x, mode, format)
        return codes[tokens], found[tokens]
    rows, experts = x[tokens], _table_rows(layer)[tokens, ks]
    if mode == _STATIC:
        factors = table[experts] if table.ndim == 2 else table
        return static_codes(rows, factors, None, divide=False), None
    smoothed = partial(_smoothed, experts=experts, shared=layer.spec.shared_experts, format=format)
    if mode == _PER_TOKEN:
        return smoothed(rows, table)
    # `block_quant` takes no smoothing, so each block is quantised as a row of its own.
    blocks = [slice(first, first + _BLOCK) for first in range(0, x.shape[1], _BLOCK)]
    parts = [smoothed(rows[:, block], table[:, block]) for block in blocks]
    return np.hstack([part[0] for part in parts]), np.column_stack([part[1] for part in parts])


def _checked_type(mode: int, y_dtype: TypeCode | None, x_dtype: str) -> str:
    chip = current_chip()
    types = {_PLAIN: (x_dtype,), **(_A5_TYPES if chip == A5 else {_PER_TOKEN: ("int8",)})}
    check_choice("quant_mode", mode, types, f" on {chip}")
    default = x_dtype if mode == _PLAIN else "int8"
    name = default if y_dtype is None else type_name("y_dtype", y_dtype)
    if name == "hifloat8":
        raise unsupported("y_dtype hifloat8", "use float8_e4m3fn")
    check_choice("y_dtype", name, types[mode], f" with quant_mode {mode} on {chip}")
    return name


def _checked_table(layer: Layer, mode: int, scales: torch.Tensor | None) -> Floats | None:
    spec, when = layer.spec, f" with quant_mode {mode}"
    shapes: list[tuple[int, ...]] = [(spec.shared_experts + spec.num_experts, spec.hidden)]
    if mode in (_PLAIN, _MX, _MX_CLIP):
        check_absent(when, scales=scales)
    if mode == _STATIC:
        shapes += [(spec.hidden,), (1,)]
    elif scales is None:
        return None
    if layer.is_hierarchy and current_chip() == A2:
        raise refused_by_hierarchy("scales")
    check_tensor("scales", scales, [torch.float32], *shapes, when=when)
    return as_array(scales)


def _table_rows(layer: Layer) -> Ints:
    """[tokens, terms]: each pair's row of `scales`, in which the shared experts come first."""
    shared = layer.spec.shared_experts
    return np.hstack([layer.ids + shared, np.tile(np.arange(shared), (len(layer.ids), 1))])


def _quantized(x: Array, mode: int, format: str) -> tuple[Array, Array]:
    if mode == _PER_TOKEN:
        rows = quant.dynamic_quant(x, format=format)
    elif mode == _PER_BLOCK:
        rows = quant.block_quant(x, format=format, block=_BLOCK)
    else:
        rows = quant.mx_quant(x, format=format, scale_alg="ocp" if mode == _MX else "cublas")
        return rows.codes, rows.scale.reshape(len(x), -1)
    return rows.codes, rows.scale


def _smoothed(
    rows: Array, table: Floats, *, experts: Ints, shared: int, format: str
) -> tuple[Array, Array]:
    """`experts` gives each row's row of `table`, and ascends as the ranks' slots do."""
    counts = np.bincount(experts, minlength=len(table))
    # The routed experts alone may be as many as the groups that `dynamic_quant` takes.
    kinds = np.split(rows, [counts[:shared].sum()]), np.split(table, [shared])
    parts = [
        quant.dynamic_quant(some, smooth=factors, group_index=sizes.cumsum(), format=format)
        for some, factors, sizes in zip(*kinds, np.split(counts, [shared]), strict=True)
    ]
    return np.concatenate([p.codes for p in parts]), np.concatenate([p.scale for p in parts])
