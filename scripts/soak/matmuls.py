"""Calls of the two fused matmuls, on operands whose products and sums are exact in float32."""

from typing import NamedTuple

import numpy as np
from ml_dtypes import bfloat16

import moecomm

_ROWS, _DEPTH, _COLUMNS = 40, 16, 16  # the rows are those that one rank sends to another
_TILING = moecomm.Tiling(tile=(20, 16), cores=2, head_slices=2)
_VARIANTS = 7


class Sample(NamedTuple):
    a: np.ndarray
    a_scale: np.ndarray
    b: np.ndarray
    b_scale: np.ndarray
    expected: dict[str, np.ndarray]


class _Matmuls:
    def __init__(self, rank, seed, delay):
        self._rank, self._operator = rank, self.operator(rank, _TILING)
        rng = np.random.default_rng(seed)  # every rank draws the whole job's inputs
        self.samples = [[self._sample(rng) for _ in range(_VARIANTS)]]

    def play(self, sample):
        a, a_scale, b, b_scale, _ = sample
        return {"product": self._operator(a, b, a_scale=a_scale, b_scale=b_scale)}

    def _sample(self, rng):
        size, rows = self._rank.size, self._rows_of_a()
        a = rng.integers(-128, 128, (size, rows, _DEPTH), np.int8)
        b = rng.integers(-128, 128, (size, _DEPTH, _COLUMNS), np.int8)
        a_scale = rng.choice(np.float32([0.5, 1]), (size, rows))
        b_scale = rng.choice(np.float32([0.5, 1]), (size, _COLUMNS))
        product = self._product(a * a_scale[:, :, None], b * b_scale[:, None, :])
        own = (each[self._rank.id] for each in (a, a_scale, b, b_scale))
        return Sample(*own, {"product": product.astype(bfloat16)})


class AllGathers(_Matmuls):
    operator = moecomm.AllGatherMatmul

    def _rows_of_a(self):
        return _ROWS

    def _product(self, a, b):
        return np.concatenate(a) @ b[self._rank.id]


class ReduceScatters(_Matmuls):
    operator = moecomm.MatmulReduceScatter

    def _rows_of_a(self):
        return self._rank.size * _ROWS

    def _product(self, a, b):
        return np.split((a @ b).sum(axis=0), self._rank.size)[self._rank.id]
