"""Compares 16-bit arrays by their bits. One NaN is as good as another."""

import hashlib

import numpy as np

from moecomm._arrays import Array, Ints


def differing_rows(left: Array, right: Array) -> Ints:
    return np.flatnonzero((_bits(left) != _bits(right)).any(axis=1))


def digest(output: Array, residual: Array | None, counts: Ints) -> bytes:
    """Stands for one rank's results of one round, so that they need not be kept."""
    summed = hashlib.sha256(counts.astype(np.int64).tobytes())
    summed.update(_bits(output).tobytes())
    if residual is not None:
        summed.update(_bits(residual).tobytes())
    return summed.digest()


def _bits(array: Array) -> Array:
    bits, infinity = array.view(np.uint16), np.array(np.inf, array.dtype).view(np.uint16)
    return np.where(bits & 0x7FFF > infinity, np.uint16(0x7FFF), bits)
