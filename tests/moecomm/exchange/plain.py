"""Dispatch and combine as plain loops over Python numbers, for tests to hold `Exchange` against."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np


def experts_by_rank(spec, size):
    if spec.placement:
        return [list(experts) for experts in spec.placement]
    return [part.tolist() for part in np.array_split(np.arange(spec.num_experts), size)]


def destination(spec, size, expert, sender):
    copies = [
        (rank, slot)
        for rank, experts in enumerate(experts_by_rank(spec, size))
        for slot, held in enumerate(experts)
        if held == expert
    ]
    return copies[sender % len(copies)]


def received(spec, ids_by_rank, rank):
    """(slot, source, token, k) of each row that reaches `rank`, in order."""
    rows = []
    for source, ids in enumerate(ids_by_rank):
        for (token, k), expert in np.ndenumerate(ids):
            if expert != -1:
                owner, slot = destination(spec, len(ids_by_rank), expert, source)
                if owner == rank:
                    rows.append((slot, source, token, k))
    return sorted(rows)


def integer_codes(row, top):
    """Symmetric per-token quantisation of a float32 row: its codes and scale."""
    largest = np.abs(row).max()
    if largest == 0:
        return np.zeros(len(row), np.float32), np.float32(0)
    factor = np.float32(top) / largest
    return np.array([round(float(v * factor)) for v in row], np.float32), np.float32(1) / factor


def rounded(value, dtype, rounding):
    """A finite float32 in a 16-bit type, by exact arithmetic."""
    info = ml_dtypes.finfo(dtype)
    spacing = Fraction(2) ** (max(math.frexp(value)[1] - 1, info.minexp) - info.nmant)
    steps = abs(Fraction(float(value))) / spacing
    whole = round(steps) if rounding == "rint" else math.floor(steps + Fraction(1, 2))
    return math.copysign(float(whole * spacing), value)


def weighted_sum(terms, spec, rounding):
    """`terms` are (weight, row) pairs, added in order in float32."""
    total = np.zeros(spec.hidden, np.float32)
    for weight, row in terms:
        total = total + np.float32(weight) * row.astype(np.float32)
    return np.array([rounded(value, spec.dtype, rounding) for value in total]).astype(spec.dtype)
