import numpy as np
import pytest

from quant import Platform, plan_norm
from tests.quant.support import BF16

BETA, FP4, F32 = {"has_beta": True}, {"format": "e2m1"}, {"gamma_dtype": np.float32}


def split(length, tiles, fold, whole, tail):
    names = ("tile_length", "tiles", "fold_tiles", "whole_folded_tiles", "tail")
    return dict(zip(names, (length, tiles, fold, whole, tail), strict=True), mode="split-r")


LONG = split(8192, 25, 16, 8, 3392)


@pytest.mark.parametrize(
    ("shape", "options", "key", "core_rows", "details"),
    [
        ((8, 64), BETA, 0, [1] * 8, {"tile_bytes": 1324, "available_bytes": 242944}),
        ((8, 64), BETA | {"format": "e1m2"}, 16, [1] * 8, {"tile_bytes": 1260}),
        ((10, 200000), BETA, 1, [1] * 10, LONG | {"tile_bytes": 230656}),
        ((10, 200000), BETA | FP4, 17, [1] * 10, LONG | {"tile_bytes": 222464}),
        ((8, 0), BETA, 2, [8], {"mode": "reduce-empty"}),
        ((4096, 7168), {}, 0, [64] * 64, {"tile_bytes": 131084, "available_bytes": 228864}),
        ((100, 100), {}, 0, [2] * 50, {"tile_bytes": 2476, "rows_per_pass": 2}),
        ((3, 12288), {}, 1, [1] * 3, split(8192, 2, 1, 0, 4096)),
        ((128, 16384), BETA | FP4 | F32, 17, [2] * 64, split(4096, 4, 2, 2, 0)),
        ((0, 64), FP4, 2, [0], {}),
        ((8193, 0), {}, 2, [4097, 4096], {}),
        ((1000, 100), {"platform": Platform(cores=3)}, 0, [334, 334, 332], {"rows_per_pass": 98}),
    ],
)
def test_tiling_table(shape, options, key, core_rows, details):
    plan = plan_norm(*shape, **options)
    assert (plan.key, list(plan.core_rows)) == (key, core_rows)
    assert {name: getattr(plan, name) for name in details} == details


@pytest.mark.parametrize(
    ("gamma_dtype", "has_beta", "fp8", "fp4", "length"),
    [
        (BF16, False, 11968, 12560, 8192),
        (BF16, True, 10880, 11392, 8192),
        (np.float32, False, 10880, 11392, 8192),
        (np.float32, True, 9216, 9600, 4096),
    ],
)
def test_the_longest_row_that_fits(gamma_dtype, has_beta, fp8, fp4, length):
    for format, longest, step in (("e4m3", fp8, 1), ("e2m1", fp4, 2)):
        fits, over, far = (
            plan_norm(1, width, format=format, gamma_dtype=gamma_dtype, has_beta=has_beta)
            for width in (longest, longest + step, 10**6)
        )
        assert (fits.mode, over.mode, far.tile_length) == ("full-load", "split-r", length)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plan_norm(-1, 64), "rows is -1"),
        (lambda: plan_norm(1, 63, format="e2m1"), "63 elements.*even"),
        (lambda: plan_norm(1, 64, gamma_dtype=np.float64), "gamma_dtype is float64"),
        (lambda: plan_norm(1, 64, platform=64), "must be a quant.Platform"),
        (lambda: plan_norm(1, 64, platform=Platform(buffer_bytes=2000)), "larger buffer"),
        (lambda: Platform(cores=0), "cores is 0"),
        (lambda: Platform(buffer_bytes=1e5), "buffer_bytes is 100000.0"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
