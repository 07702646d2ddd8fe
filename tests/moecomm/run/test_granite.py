"""A real layer on real tokens, against what transformers makes of them."""

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 in the file)
import numpy as np
import pytest
from safetensors.numpy import load_file

import moecomm
from moecomm._layer.router import Router
from tests.moecomm.command import SHARED_DATA

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
RECORDING = SHARED_DATA / "granite-layer10.safetensors"

# The first of these to run may have to download 2.5 GB.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


@pytest.fixture(scope="module")
def granite():
    if not RECORDING.exists():
        pytest.skip(f"{RECORDING.name} is not part of the project, and is absent")
    try:
        model = moecomm.load_model(GRANITE)
        return model, moecomm.load_weights(GRANITE, model, layer=10)
    except moecomm.InputError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("quant", "bound"),
    [("none", 0.006), ("int8", 0.05), ("fp8", 0.08), ("mxfp8", 0.08), ("mxfp4", 0.32)],
)
def test_matches_transformers(granite, command, tmp_path, quant, bound):
    flags = "-n", 3, "--model", GRANITE, "--layer", 10, "--input", RECORDING, "--quant", quant
    run = command("run", *flags, "--output", tmp_path / "out.npz", "--json").json
    output, expected = np.load(tmp_path / "out.npz")["output"], load_file(RECORDING)["output"]
    error = np.linalg.norm(output - expected) / np.linalg.norm(expected)
    assert run["verified"] and run["gross_error"] is None
    assert error < bound
    assert run["relative_error"] == pytest.approx({"float32": error, "input_file": error}, 0.01)


@pytest.mark.parametrize(
    ("quant", "expected"),
    [
        ("int8", 0.0313),  # what rint(x / scale) * scale costs experts in float32
        ("fp8", 0.029),
        ("mxfp4", 0.17),
    ],
)
def test_the_wires_error_alone(granite, quant, expected):
    flags = {"model": GRANITE, "layer": 10, "input": RECORDING, "ranks": 2, "backend": "sim"}
    run = moecomm.run(**flags, quant=quant, expert_quant="none")
    assert run.verified
    assert run.relative_error.input_file == pytest.approx(expected, rel=0.03)


def test_router_picks_the_same_experts(granite):
    recorded = load_file(RECORDING)
    ids, weights = Router(*granite)(recorded["hidden_states"])
    np.testing.assert_array_equal(ids, recorded["topk_ids"])
    np.testing.assert_allclose(weights, recorded["topk_weights"], rtol=1e-4)
