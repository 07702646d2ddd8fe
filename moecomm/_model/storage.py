"""The forms in which a checkpoint stores a matrix. The tensors beside it tell which."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

import numpy as np

import quant
from moecomm._arrays import Array
from moecomm._errors import InputError
from moecomm._model.expert import Matrix, dequantized
from moecomm._model.shards import FLOATS, FP8, Shards, Wanted

# What a matrix's own name is followed by.
FP8_SCALE = "_scale_inv"
INT8_SCALE = "_scale"
INT8_OFFSETS = ("_offset", "_zero_point")  # of msmodelslim, and of compressed-tensors
MX_CODES, MX_SCALE = "_blocks", "_scales"

_MX_BLOCK = 32


def wanted_tensors(
    name: str, shape: list[int], names: Collection[str], block: tuple[int, int]
) -> dict[str, Wanted]:
    """The tensors that hold the array `name`. `block` is the rows and columns of an FP8 scale."""
    if len(shape) < 2:
        return {name: Wanted(shape)}
    *stack, rows, columns = shape
    if name + MX_CODES in names:
        if columns % _MX_BLOCK:
            raise InputError(
                f"the config implies {columns} columns for {name}, but MXFP4 has whole blocks of "
                f"{_MX_BLOCK}; use the config.json that came with these weights"
            )
        groups = [*stack, rows, columns // _MX_BLOCK]
        return {
            name + MX_CODES: Wanted([*groups, _MX_BLOCK // 2], ("U8",), "in MXFP4"),
            name + MX_SCALE: Wanted(groups, ("U8",), "in MXFP4"),
        }
    if name + FP8_SCALE in names:
        blocks = [*stack, -(-rows // block[0]), -(-columns // block[1])]
        return {name: Wanted(shape, (FP8,), "with block scales"), name + FP8_SCALE: Wanted(blocks)}
    if name + INT8_SCALE in names:
        scale = Wanted([*stack, rows], FLOATS, "as a channel's scale", may_be_a_column=True)
        offset = scale._replace(dtypes=(*FLOATS, "I8", "I32"), why="as a channel's offset")
        return {
            name: Wanted(shape, ("I8",), "with a scale for each channel"),
            name + INT8_SCALE: scale,
            **{name + suffix: offset for suffix in INT8_OFFSETS if name + suffix in names},
        }
    return {name: Wanted(shape)}


def other_quantisation(shards: Shards, shapes: Iterable[tuple[str, list[int]]]) -> str | None:
    """Per-channel int8 has the same names as other schemes, so one matrix's headers must tell."""
    scaled = next((each for each in shapes if each[0] + INT8_SCALE in shards.names), None)
    if scaled is None:
        return None
    name, shape = scaled
    codes, scale = shards.header(name), shards.header(name + INT8_SCALE)
    if codes == ("I8", shape) and scale.shape in (shape[:-1], [*shape[:-1], 1]):
        return None
    return (
        f"its checkpoint has {codes.dtype} {codes.shape} with {name + INT8_SCALE!r} of shape "
        f"{scale.shape}, which is not int8 with a scale for each channel"
    )


def read_matrix(
    name: str, names: Collection[str], read: Callable[[str], Array], block: tuple[int, int]
) -> Matrix:
    """Codes for MXFP4 and symmetric int8, which the matmuls take; float32 for FP8 and the rest."""
    if name + MX_CODES in names:
        return _mxfp4(read(name + MX_CODES), read(name + MX_SCALE))
    stored = read(name)
    if name + FP8_SCALE in names:
        return _fp8_values(stored, read(name + FP8_SCALE), block)
    if name + INT8_SCALE in names:
        offsets = [read(name + suffix) for suffix in INT8_OFFSETS if name + suffix in names]
        return _int8(stored, read(name + INT8_SCALE), offsets)
    return stored


def joined(matrices: list[Matrix]) -> Matrix:
    """The rows of all of them, still as codes if all are."""
    coded = [matrix for matrix in matrices if isinstance(matrix, quant.Quantized)]
    if len(coded) < len(matrices):
        parts = [dequantized(matrix) for matrix in matrices]
        return np.concatenate(parts, dtype=np.float32 if coded else None)
    codes = np.concatenate([matrix.codes for matrix in coded])
    scale = np.concatenate([matrix.scale for matrix in coded])
    return replace(coded[0], codes=codes, scale=scale, shape=(len(codes), coded[0].shape[1]))


def reordered(matrix: Matrix, rows: Array) -> Matrix:
    if isinstance(matrix, quant.Quantized):
        return replace(matrix, codes=matrix.codes[rows], scale=matrix.scale[rows])
    return np.asarray(matrix[rows])


def _mxfp4(codes: Array, scales: Array) -> quant.Quantized:
    rows, groups = scales.shape
    return quant.Quantized(
        codes=codes.reshape(rows, -1),
        scale=np.pad(scales, ((0, 0), (0, groups % 2))).reshape(rows, -1, 2),  # in pairs
        format="e2m1",
        shape=(rows, groups * _MX_BLOCK),
        block=_MX_BLOCK,
    )


def _int8(codes: Array, scales: Array, offsets: list[Array]) -> Matrix:
    scale, *shifts = (each.astype(np.float32).ravel() for each in (scales, *offsets))
    matrix = quant.Quantized(codes=codes, scale=scale, format="int8", shape=codes.shape)
    if np.any(shifts):  # the matmuls take no offsets
        return replace(matrix, offset=np.sum(shifts, axis=0)).dequantize()
    return matrix


def _fp8_values(codes: Array, scales: Array, block: tuple[int, int]) -> Array:
    values = codes.astype(np.float32)
    by_column = scales.astype(np.float32)[:, np.arange(codes.shape[1]) // block[1]]
    for start, scale in zip(range(0, len(values), block[0]), by_column, strict=True):
        values[start : start + block[0]] *= scale
    return values
