"""Low-latency mode's FP8 rows, and the layouts of their scales."""

import numpy as np
import torch

import quant
from moecomm._arrays import Array, Floats
from moecomm._clients.tensors import unwritten

_BLOCK = 128
_EXPONENTS_A_WORD = 4
_SMALLEST_MAXIMUM = np.float32(1e-4)
_INVERSE_OF_TOP = np.float32(1 / 448)


def encoded(x: Array, round_scale: bool, use_ue8m0: bool) -> list[Array]:
    """`quant`'s codes and DeepEP's scales, whose last bit may differ: it multiplies by 1/448."""
    rows = quant.block_quant(x, block=_BLOCK, round_scale=round_scale)
    if round_scale:
        return [rows.codes, _exponent_words(rows.scale) if use_ue8m0 else rows.scale]
    largest = np.abs(x.astype(np.float32)).reshape(*rows.scale.shape, _BLOCK).max(axis=2)
    return [rows.codes, np.maximum(largest, _SMALLEST_MAXIMUM) * _INVERSE_OF_TOP]


def unwritten_scales(packed: tuple[int, int, int], use_ue8m0: bool) -> torch.Tensor:
    """[experts, rows, scales], stored with the rows innermost."""
    experts, rows, hidden = packed
    width, dtype = (
        (_BLOCK * _EXPONENTS_A_WORD, torch.int32) if use_ue8m0 else (_BLOCK, torch.float32)
    )
    return unwritten((experts, hidden // width, rows), dtype).transpose(1, 2)


def _exponent_words(scales: Floats) -> Array:
    """Each power of two's exponent as a byte, four to a word with the first lowest."""
    return (scales.view(np.uint32) >> 23).astype(np.uint8).view("<i4")
