"""Slow, obvious versions of the float quantisers. They share no code with the package."""

from bisect import bisect_left
from functools import cache
from math import copysign, frexp, isfinite, isnan

import numpy as np

from tests.quant.support import BF16

f32 = np.float32


def minifloat(fraction_bits, bias, count):
    """The first `count` magnitudes of a format, from its bit fields."""
    one = 1 << fraction_bits
    fields = (divmod(code, one) for code in range(count))
    return [(f / one + (e > 0)) * 2.0 ** (max(e, 1) - bias) for e, f in fields]


MAGNITUDES = {
    "e4m3": minifloat(3, 7, 127),
    "e5m2": minifloat(2, 15, 124),
    "e2m1": [0, 0.5, 1, 1.5, 2, 3, 4, 6],
    "e1m2": [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75],
}
SIGN_BIT = {"e4m3": 128, "e5m2": 128, "e2m1": 8, "e1m2": 8}
EMAX = {"e4m3": 8, "e5m2": 15, "e2m1": 2, "e1m2": 0}
MX_RULES = [
    *((format, alg, "rint") for format in ("e4m3", "e5m2") for alg in ("ocp", "cublas")),
    *((format, "ocp", mode) for format in ("e2m1", "e1m2") for mode in ("rint", "round", "floor")),
]


def element_codes(q):
    """One code per element, with FP4 unpacked."""
    data = q.codes.view(np.uint8)
    if SIGN_BIT[q.format] == 128:
        return data
    return np.stack([data % 16, data // 16], axis=-1).reshape(q.shape)


def slow_code(value, format, rounding="rint"):
    if isnan(value):
        return 0
    steps, negative = MAGNITUDES[format], copysign(1, value) < 0
    size = min(abs(value), steps[-1])
    index = bisect_left(steps, size)
    if steps[index] != size:
        under, over = size - steps[index - 1], steps[index] - size
        if rounding == "floor":
            index -= not negative
        elif under < over or (under == over and rounding == "rint" and index % 2):
            index -= 1
    return index + SIGN_BIT[format] * negative


def slow_codes(values, format, rounding="rint"):
    """Each distinct float32 is cast once."""
    distinct, where = np.unique(values.view(np.uint32), return_inverse=True)
    codes = [slow_code(value, format, rounding) for value in distinct.view(f32).tolist()]
    return np.uint8(codes)[where].reshape(values.shape)


@cache
def slow_mx_scale(largest, format, scale_alg):
    """The scale byte and the multiplier of a block."""
    if not isfinite(largest):
        return 255, np.nan
    if largest == 0 or (scale_alg == "ocp" and largest < 2.0**-126):
        return 0, 0
    byte = max(frexp(largest)[1] - 1 - EMAX[format] + 127, 0)
    if scale_alg == "cublas" and largest * 2.0 ** (127 - byte) > MAGNITUDES[format][-1]:
        byte += 1
    return byte, 2.0 ** (127 - byte)


def cut_into_blocks(x, block, multiple):
    wide = np.pad(x.astype(f32), [(0, 0), (0, -x.shape[1] % multiple)])
    return wide.reshape(-1, block)


@np.errstate(all="ignore")
def slow_mx(x, format, scale_alg, rounding):
    """Unpacked codes and scale bytes of a matrix."""
    blocks = cut_into_blocks(x, 32, 64)
    found = [slow_mx_scale(a, format, scale_alg) for a in np.abs(blocks).max(axis=1).tolist()]
    scale, multiplier = zip(*found, strict=True)
    scaled = blocks * f32(multiplier)[:, None]
    if x.dtype == BF16:
        scaled = scaled.astype(BF16).astype(f32)
    codes = slow_codes(scaled, format, rounding).reshape(len(x), -1)
    return codes[:, : x.shape[1]], np.uint8(scale).reshape(len(x), -1, 2)


@np.errstate(all="ignore")
def slow_block_fp8(x, format, block, round_scale=False):
    blocks, top = cut_into_blocks(x, block, block), f32(MAGNITUDES[format][-1])
    largest = np.maximum(np.abs(blocks).max(axis=1, keepdims=True), f32(1e-4))
    scale, scaled = largest / top, blocks * (top / largest)
    if round_scale:  # from DeepEP's unrounded scale, which is a product
        scale = f32([[power_of_two_from(s)] for s in (largest * (1 / top)).ravel().tolist()])
        scaled = blocks / scale
    codes = slow_codes(scaled, format).reshape(len(x), -1)
    return codes[:, : x.shape[1]], scale.reshape(len(x), -1)


@cache
def power_of_two_from(size):
    return next(2.0**e for e in range(-149, 128) if 2.0**e >= size) if isfinite(size) else size


@np.errstate(all="ignore")
def slow_block_int8(x, block):
    codes, scale = [], []
    for values in cut_into_blocks(x, block, block):
        step = np.abs(values).max() * (f32(1) / f32(127))
        halves = np.float16(values / step).tolist()
        codes += [0 if isnan(half) else round(min(max(half, -128), 127)) for half in halves]
        scale.append(step)
    codes = np.int8(codes).reshape(len(x), -1)
    return codes[:, : x.shape[1]], f32(scale).astype(x.dtype).reshape(len(x), -1)


@np.errstate(all="ignore")
def slow_nvfp4(x):
    """Unpacked codes, scale bytes and row scales of a matrix."""
    scaled, scale, row_scale = [], [], []
    for row in x:
        blocks = cut_into_blocks(row[None], 16, 16)
        outer = np.abs(blocks).max() / f32(448 * 6)
        row_scale.append(outer)
        for values in blocks:
            wanted = float((np.abs(values).max() / f32(6)) / outer)
            scale.append(slow_code(wanted if wanted > 2**-6 else 2**-6, "e4m3"))
            scaled.append(values * ((f32(1) / outer) / f32(MAGNITUDES["e4m3"][scale[-1]])))
    codes = slow_codes(f32(scaled), "e2m1").reshape(len(x), -1)
    return codes[:, : x.shape[1]], np.uint8(scale).reshape(len(x), -1), f32(row_scale)


def assert_mx_matches_twin(q, x, scale_alg="ocp", rounding="rint"):
    codes, scale = slow_mx(x, q.format, scale_alg, rounding)
    np.testing.assert_array_equal(q.scale, scale, strict=True)
    np.testing.assert_array_equal(element_codes(q), codes, strict=True)


def every_pattern_in_blocks(dtype, block):
    """Every bit pattern among its neighbours, among strangers, and under maxima of many sizes."""
    patterns, rng = np.arange(1 << 16, dtype=np.uint16), np.random.default_rng(0)
    parts = [patterns.reshape(-1, block), rng.permutation(patterns).reshape(-1, block)]
    runs = np.resize(patterns, (-(-len(patterns) // (block - 1)), block - 1))
    largest = (runs & 0x7FFF).max(axis=1).astype(np.int64)
    for reach in (1 << 8, 1 << 10, 1 << 12, 1 << 15):
        leader = np.minimum(largest + rng.integers(reach, size=len(runs)), 0x7FFF)
        parts.append(np.insert(runs, rng.integers(block), leader, axis=1))
    return np.concatenate(parts).view(dtype)
