"""Dispatch's `quant_mode`: the codes and scales that each (token, expert) pair travels as."""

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
from moecomm._clients.tensors import as_array

_PLAIN, _STATIC, _PER_TOKEN, _PER_BLOCK, _MX, _MX_CLIP = range(6)
_INT8 = {"int8": "int8"}
_FP8 = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
_FP4 = {"float4_e2m1fn_x2": "e2m1", "float4_e1m2fn_x2": "e1m2"}
# For each mode, the types that `y_dtype` may name, and what `quant` calls them.
_A5_FORMATS = {
    _STATIC: _INT8,
    _PER_TOKEN: _INT8 | _FP8,
    _PER_BLOCK: _FP8,
    _MX: _FP8 | _FP4,
    _MX_CLIP: _FP8,
}
_BLOCK = 128
_SMOOTHED_AT_A_TIME = 1024  # rows: the most groups that `dynamic_quant` takes


def encoded(
    layer: Layer, x: Array, mode: int, y_dtype: TypeCode | None, scales: torch.Tensor | None
) -> tuple[Array, Array | None]:
    """A row of codes for each of `layer.route.pairs`, and their scales if the mode has any."""
    format = _checked_format(mode, y_dtype, x.dtype.name)
    table = _checked_table(layer, mode, scales)
    tokens, ks = np.divmod(layer.route.pairs, layer.spec.terms)
    if mode == _PLAIN:
        return x[tokens], None
    if table is None:
        codes, found = _quantized(x, mode, format)
        return codes[tokens], found[tokens]
    rows, experts = x[tokens], _table_rows(layer)[tokens, ks]
    if mode == _STATIC:
        factors = table[experts] if table.ndim == 2 else table
        return static_codes(rows, factors, None, divide=False), None
    if mode == _PER_TOKEN:
        return _smoothed(rows, table, experts, format)
    # `block_quant` takes no smoothing, so each block is quantised as a row of its own.
    blocks = [slice(first, first + _BLOCK) for first in range(0, x.shape[1], _BLOCK)]
    parts = [_smoothed(rows[:, block], table[:, block], experts, format) for block in blocks]
    return np.hstack([part[0] for part in parts]), np.column_stack([part[1] for part in parts])


def _checked_format(mode: int, y_dtype: TypeCode | None, x_dtype: str) -> str:
    chip = current_chip()
    formats = {_PLAIN: {x_dtype: ""}, **(_A5_FORMATS if chip == A5 else {_PER_TOKEN: _INT8})}
    check_choice("quant_mode", mode, formats, f" on {chip}")
    default = x_dtype if mode == _PLAIN else "int8"
    name = default if y_dtype is None else type_name("y_dtype", y_dtype)
    if name == "hifloat8":
        raise unsupported("y_dtype hifloat8", "use float8_e4m3fn")
    check_choice("y_dtype", name, formats[mode], f" with quant_mode {mode} on {chip}")
    return formats[mode][name]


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


def _smoothed(rows: Array, table: Floats, experts: Ints, format: str) -> tuple[Array, Array]:
    parts = [quant.dynamic_quant(rows[:0], format=format)]  # there may be no rows at all
    for first in range(0, len(rows), _SMOOTHED_AT_A_TIME):
        some = slice(first, first + _SMOOTHED_AT_A_TIME)
        factors = table[experts[some]]
        ends = 1 + np.arange(len(factors))
        parts.append(
            quant.dynamic_quant(rows[some], smooth=factors, group_index=ends, format=format)
        )
    return np.concatenate([p.codes for p in parts]), np.concatenate([p.scale for p in parts])
