"""Plain helpers that share no code with the package."""

from pathlib import Path

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
SIXTEEN_BIT = [BF16, np.float16]
VECTORS = Path(__file__).parent / "vectors"


def load_vectors(path):
    """16-bit floats are stored as their bits, and the file's name gives their type."""
    dtype = BF16 if "bf16" in path.name else np.float16
    with np.load(path) as archive:
        return {k: v.view(dtype) if v.dtype == np.uint16 else v for k, v in archive.items()}


def integer_codes(q):
    """One integer per element, with int4 unpacked."""
    if q.format == "int8":
        return q.codes.astype(np.int64)
    data = q.codes.astype(np.int64)
    nibbles = np.stack([data % 16, data // 16], axis=-1).reshape(q.shape)
    return np.where(nibbles > 7, nibbles - 16, nibbles)


def normal(seed, shape, dtype=BF16):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@np.errstate(all="ignore")
def wide_ranging(seed, shape, dtype):
    """Rows of every size that the type has, subnormals included. Some hold zeros, inf or NaN."""
    rng, limits = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    sizes = rng.uniform(limits.minexp - limits.nmant, limits.maxexp, (*shape[:-1], 1))
    x = rng.standard_normal(shape) * 2 ** (sizes - rng.exponential(2, shape))
    x[rng.random(shape) < 0.05] *= 0
    x[rng.random(shape[:-1]) < 0.05] *= 0
    for value in (np.inf, -np.inf, np.nan):
        x[rng.random(shape) < 0.03 / shape[-1]] = value
    return x.astype(dtype)


def every_value(dtype):
    return np.arange(1 << 16, dtype=np.uint16).view(dtype)


def assert_same_bits(actual, expected):
    """Equal in shape, dtype and bits, except that one NaN is as good as another."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    with np.errstate(invalid="ignore"):
        wide = [array.astype(np.float64) for array in (actual, expected)]
    np.testing.assert_array_equal(*wide)
    np.testing.assert_array_equal(*(np.signbit(array) & ~np.isnan(array) for array in wide))
