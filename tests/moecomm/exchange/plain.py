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


def asymmetric_values(row, top):
    """What a float32 row stands for after quantisation over its own range, from -top - 1 to top."""
    high, one = row.max(), np.float32(1)
    scale = max((high - row.min()) / np.float32(2 * top + 1), np.float32(1e-12))
    offset = np.float32(top) - high / scale
    codes = [min(max(round(float(v * (one / scale) + offset)), -top - 1), top) for v in row]
    return (np.array(codes, np.float32) - offset) * scale


def fp8_token_values(row):
    factor = np.float32(448) / np.abs(row).max()
    return (row * factor).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * (1 / factor)


def nvfp4_values(row):
    outer, values = np.abs(row).max() / np.float32(448 * 6), []
    for start in range(0, len(row), 16):
        block = row[start : start + 16]
        wanted = max(np.abs(block).max() / np.float32(6) / outer, np.float32(2**-6))
        scale = wanted.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
        codes = (block * (1 / outer / scale)).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn)
        values.extend(codes.astype(np.float32) * (scale * outer))
    return np.array(values, np.float32)
