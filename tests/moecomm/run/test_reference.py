"""The reference agrees with correct ranks, and its bounds hold for every honest input."""

from itertools import product
from types import SimpleNamespace
from typing import get_args, get_type_hints

import ml_dtypes
import numpy as np
import pytest

import quant
from moecomm import NormOptions
from moecomm._layer.router import Router
from moecomm._model.model import Gating, Model
from moecomm._run.reference.kernels import Kernels
from moecomm._run.reference.router import route
from moecomm._transport.formats import FORMATS

SCORINGS = get_args(get_type_hints(Gating)["scoring"])
DTYPES = [np.dtype(ml_dtypes.bfloat16), np.dtype(np.float16)]


def routers_of(gating, bias, top_k=3):
    """The router's matrix is the identity, so x is the logits."""
    size = len(bias)
    model = Model(
        name="", hidden=size, num_experts=size, top_k=top_k, width=2, layers=1, gating=gating
    )
    return model, SimpleNamespace(router=lambda: np.eye(size), router_bias=lambda: bias)


def test_sqrtsoftplus_on_a_worked_example():
    logits = np.log(np.expm1([[1.0, 16, 4, 9]]))  # so the scores are 1, 4, 2 and 3
    gating = Gating(scoring="sqrtsoftplus", bias="choice", scale=1.5)
    ids, weights = route(logits, *routers_of(gating, np.array([0, 0, 2.5, 0]), top_k=2))
    assert ids.tolist() == [[2, 1]]
    np.testing.assert_allclose(weights, [[0.5, 1]], rtol=1e-6)


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("bias", [None, "logits", "choice"])
def test_both_routers_give_the_same_bits_even_with_ties_and_saturation(scoring, bias):
    rng = np.random.default_rng(0)
    spread = rng.standard_normal((6, 20, 24)) * np.reshape([1e-20, 1, 10, 40, 1e3, 1e30], (6, 1, 1))
    logits = np.concatenate([*spread, spread[2] - 40, rng.integers(-1, 2, (40, 24))])
    groupings = [(1, 1, 2), (4, 2, 2), (6, 1, 1), (2, 1, 12)]
    for normalize, (groups, top_groups, best), size in product([True, False], groupings, [0, 0.1]):
        rule = {"groups": groups, "top_groups": top_groups, "group_best": best, "scale": 2.5}
        gating = Gating(scoring=scoring, bias=bias, normalize=normalize, **rule)
        layer = routers_of(gating, size * rng.integers(-1, 2, 24))
        for ours, theirs in zip(route(logits, *layer), Router(*layer)(logits), strict=True):
            np.testing.assert_array_equal(ours, theirs)


def awkward_rows(rng, dtype, width):
    """Rows of every size that the type holds, with outliers, zeros and random bits."""
    limits = ml_dtypes.finfo(dtype)
    exponents = np.linspace(limits.minexp - limits.nmant, limits.maxexp, 40)
    scaled = rng.standard_normal((40, width)) * 2.0 ** exponents[:, None]
    outliers = rng.standard_cauchy((8, width)) ** 3
    any_bits = rng.integers(0, 2**16, (8, width), np.uint16).view(dtype).astype(float)
    rows = np.concatenate([scaled, outliers, np.nan_to_num(any_bits), np.zeros((1, width))])
    return rng.permutation(rows.clip(-float(limits.max), float(limits.max))).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.slow)])
def test_no_honest_step_is_out_of_bounds(format, dtype, seeds):
    kernels = Kernels(format, dtype)
    for seed in seeds:
        rng, width = np.random.default_rng(seed), (2, 70, 258)[seed % 3]
        with np.errstate(all="ignore"):
            x, other = awkward_rows(rng, dtype, width), awkward_rows(rng, dtype, width)
            rows = kernels.quantize(x)
            if not FORMATS[format].experts:  # or no expert works in it
                kernels.project(rows, other)
                kernels.swiglu(x)
            if FORMATS[format].is_mx:
                for residual, epsilon in product([other, np.zeros_like(x)], [0, 1e-6]):
                    gain = other[0].astype(np.float32)
                    other_rule = (
                        {"rounding": "floor"} if "fp4" in format else {"scale_alg": "cublas"}
                    )
                    for chosen in (NormOptions(), NormOptions(beta=-gain, **other_rule)):
                        kernels.norm(x, residual, gain, epsilon, chosen)
        assert kernels.fault is None


def test_a_norm_that_overflows_before_its_beta_is_added_is_no_fault():
    kernels, x = Kernels("mxfp8", DTYPES[0]), np.eye(1, 4, dtype=DTYPES[0])  # normalised, 2 0 0 0
    gain = np.full(4, 3e38, np.float32)
    with np.errstate(all="ignore"):
        out = kernels.norm(x, np.zeros_like(x), gain, 0, NormOptions(beta=-gain))
        assert np.isnan(out.y.dequantize()).all() and kernels.fault is None


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_no_16_bit_number_is_quantised_out_of_bounds(format, dtype):
    kernels = Kernels(format, dtype)
    with np.errstate(all="ignore"):
        kernels.quantize(np.arange(2**16, dtype=np.uint16).view(dtype).reshape(-1, 32))
    assert kernels.fault is None


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("format", ["int8-asym", "int4-asym"])
def test_no_constant_row_is_quantised_out_of_bounds(format, dtype):
    kernels = Kernels(format, dtype)
    with np.errstate(all="ignore"):
        kernels.quantize(np.arange(0, 2**16, 7, np.uint16).view(dtype)[:, None].repeat(2, axis=1))
    assert kernels.fault is None


@pytest.mark.parametrize(
    ("format", "quantizer", "part"),
    [("int8-asym", "dynamic_quant", "offset"), ("nvfp4", "nvfp4_quant", "row_scale")],
)
def test_a_wrong_offset_or_row_scale_is_out_of_bounds(monkeypatch, format, quantizer, part):
    honest = getattr(quant, quantizer)

    def faulty(x, **options):
        rows = honest(x, **options)
        getattr(rows, part)[:] *= 1.5
        return rows

    monkeypatch.setattr(quant, quantizer, faulty)
    kernels = Kernels(format, DTYPES[0])
    kernels.quantize(np.random.default_rng(0).normal(1, 1, (3, 64)).astype(DTYPES[0]))
    assert kernels.fault.startswith(f"{format} quantisation gave")
