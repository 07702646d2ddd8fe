"""The float wire formats and the fused norm, through the exchange and the layer."""

import ml_dtypes
import numpy as np
import pytest

import moecomm
import quant
import ranks
from moecomm._layer.norm import Norm
from moecomm._transport.formats import FORMATS

BF16 = ml_dtypes.bfloat16
MODEL = moecomm.Model(name="small", hidden=70, num_experts=3, top_k=2, width=8, layers=1)
X, RESIDUAL = np.random.default_rng(0).standard_normal((2, 3, 70)).astype(BF16)
IDS = [[0, 1], [2, 0], [1, -1]]


def spec(name):
    return moecomm.ExchangeSpec(num_experts=3, hidden=70, top_k=2, max_tokens=3, quant=name)


def same_bytes(got, tokens, expected):
    return all(
        getattr(got, part).tobytes() == getattr(expected, part)[tokens].tobytes()
        for part in ("codes", "scale")
    )


@pytest.mark.parametrize(
    ("name", "element"),
    [
        ("fp8", "e4m3"),
        ("mxfp8", "e4m3"),
        ("mxfp8-e5m2", "e5m2"),
        ("mxfp4", "e2m1"),
        ("mxfp4-e1m2", "e1m2"),
    ],
)
def test_codes_and_scales_arrive_as_they_were_made(name, element):
    sent = (quant.block_quant if name == "fp8" else quant.mx_quant)(X, format=element)
    for got in ranks.run(lambda rank: moecomm.Exchange(rank, spec(name)).dispatch(X, IDS), 4):
        assert same_bytes(got.quantized, got.source[:, 1], sent)
        assert got.x.tobytes() == sent.dequantize().astype(BF16)[got.source[:, 1]].tobytes()


def test_rows_that_are_already_quantised_are_not_quantised_again():
    floored = quant.mx_quant(X, format="e2m1", rounding="floor")

    def program(rank):
        exchange = moecomm.Exchange(rank, spec("mxfp4"))
        with pytest.raises(moecomm.InputError, match=r"already quantised, as e4m3.*'mxfp4'"):
            exchange.dispatch(quant.mx_quant(X), IDS)
        return exchange.dispatch(floored, IDS)

    assert all(same_bytes(g.quantized, g.source[:, 1], floored) for g in ranks.run(program, 2))


def test_layer_with_the_norm_follows_the_textbook():
    weights = moecomm.SeededWeights(MODEL)

    def program(rank):
        layer = moecomm.Layer(rank, spec("mxfp8"), model=MODEL, weights=weights, norm=True)
        return layer(X, residual=RESIDUAL)

    result = ranks.run(program, 2)[1]
    total = X.astype(float) + RESIDUAL.astype(float)
    normed = total / np.sqrt((total**2).mean(1, keepdims=True)) * weights.norm().astype(float)
    expected = np.zeros_like(total)
    for (token, k), expert in np.ndenumerate(result.expert_ids):
        gate_up, down = (matrix.astype(float) for matrix in weights.expert(expert))
        gate, up = np.split(gate_up @ normed[token], 2)
        expected[token] += result.weights[token, k] * down @ (gate / (1 + np.exp(-gate)) * up)
    assert result.residual.tobytes() == total.astype(BF16).tobytes()
    assert np.linalg.norm(result.output - expected) < 0.12 * np.linalg.norm(expected)


def test_the_norm_gets_a_new_formats_options(monkeypatch):
    floor = FORMATS["mxfp4"]._replace(options={"rounding": "floor"}, worst_error=1 / 2)
    monkeypatch.setitem(FORMATS, "floor", floor)
    weights = moecomm.SeededWeights(MODEL)
    gain = weights.norm().astype(np.float32)
    floored, nearest = (
        quant.add_rms_norm_mx_quant(X, RESIDUAL, gain, format="e2m1", rounding=rounding).y
        for rounding in ("floor", "rint")
    )
    got, _ = Norm("floor", MODEL, weights)(X, RESIDUAL)
    assert got.codes.tobytes() == floored.codes.tobytes() != nearest.codes.tobytes()
    flags = {"model": MODEL, "ranks": 2, "tokens": 3, "backend": "sim"}
    assert moecomm.run(**flags, quant="floor", norm=True).verified


def test_several_formats_give_one_table(run_tiny):
    # Hidden 64: the codes, then a float32 scale or two scale bytes.
    row_bytes = {
        "none": 128,
        "fp8": 68,
        "mxfp8": 66,
        "mxfp8-e5m2": 66,
        "mxfp4": 34,
        "mxfp4-e1m2": 34,
    }
    flags = "-n", 3, "--tokens", 5, "--quant", ",".join(row_bytes)
    result = run_tiny(*flags, "--json").json
    runs = {run["quant"]: run for run in result["runs"]}
    assert result["verified"]
    assert {
        name: (run["dispatch"]["bytes"] - 72) / 30 - 4 for name, run in runs.items()
    } == row_bytes
    errors = [runs[name]["relative_error"]["float32"] for name in ("none", "mxfp8", "mxfp4")]
    assert errors[0] * 2 < errors[1] < errors[2] / 2
    rows = [line.split() for line in run_tiny(*flags).out.splitlines()[4:10]]
    assert {row[0]: int(row[3]) for row in rows} == row_bytes


def test_norm_flag(run_tiny):
    flags = "--norm", "--quant", "mxfp8", "--tokens", 9, "--rounds", 2, "--json"
    fixed, routed = (run_tiny(*flags, "--routing", each).json for each in ("uniform", "model"))
    assert fixed["verified"] and routed["verified"]
    # Quantising before the router sends some tokens to other experts, and that counts too.
    assert fixed["relative_error"]["float32"] < 0.12 < routed["relative_error"]["float32"]
    assert "the fused norm gives MX codes" in run_tiny("--norm").refusal()
