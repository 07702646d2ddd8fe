"""The recording script, on checkpoints that transformers saves."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from moecomm._model.loading import load_model, load_weights
from moecomm._workload.tensors import read_input
from tests.marks import first_quick
from tests.moecomm.model.tiny import HIDDEN, LAYER, save_with_tokenizer

SCRIPT = Path(__file__).parents[3] / "scripts" / "record_layer.py"


@pytest.fixture
def record(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("abcdefabc")

    def record(*flags):
        arguments = f"--model . --layer {LAYER} --text text --tokens 5 --output in.safetensors"
        monkeypatch.setattr(sys, "argv", [SCRIPT.name, *arguments.split(), *flags])
        assert runpy.run_path(str(SCRIPT))["main"]() == 0
        assert "wrote 5 tokens" in capsys.readouterr().out
        return read_input("in.safetensors", load_model("."))

    return record


@pytest.mark.slow
def test_a_scale_outside_the_router_is_in_the_recorded_weights(record, tmp_path):
    save_with_tokenizer("beam", tmp_path)
    batch, weights = record(), load_weights(".", load_model("."), layer=LAYER)
    assert_agrees_with_the_weights(batch, batch.hidden_states.astype(float), weights)


@pytest.mark.parametrize(
    "family", first_quick(["gpt_oss", "qwen2_moe", "qwen3_5_moe_text", "longcat_flash"])
)
def test_a_run_repeats_a_recording_of_other_kinds_of_expert(command, record, tmp_path, family):
    save_with_tokenizer(family, tmp_path)
    batch = record()
    assert batch.output is not None and (batch.topk_ids.max() >= 6) == (family == "longcat_flash")
    flags = f"--model . --layer {LAYER} --input in.safetensors --quant none --backend sim"
    run = command("run", "--json", *flags.split()).json
    assert run["verified"] and run["relative_error"]["input_file"] < 0.01


@pytest.mark.slow
def test_a_checkpoint_that_lacks_an_earlier_tensor_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text("abcdefabc")
    save_with_tokenizer("granitemoe", tmp_path)
    lacking = "model.layers.0.self_attn.q_proj.weight"
    tensors = {name: each.copy() for name, each in load_file("model.safetensors").items()}
    del tensors[lacking]
    save_file(tensors, "model.safetensors", {"format": "pt"})
    arguments = f"--model . --layer {LAYER} --text text --output in.safetensors"
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, *arguments.split()])
    assert runpy.run_path(str(SCRIPT))["main"]() == 2
    assert f"lacks 1 tensor, such as {lacking!r}" in capsys.readouterr().err
    assert not Path("in.safetensors").exists()


def swiglu(x, gate_up, down):
    gate, up = np.split(gate_up @ x, 2)
    return down @ (gate / (1 + np.exp(-gate)) * up)


def assert_agrees_with_the_weights(batch, tokens, weights):
    expected = np.zeros((5, HIDDEN))
    for token, x in enumerate(tokens):
        for expert, share in zip(batch.topk_ids[token], batch.topk_weights[token], strict=True):
            expected[token] += share * swiglu(x, *weights.expert(expert))
        if shared := weights.shared():
            expected[token] += swiglu(x, *shared)
    np.testing.assert_allclose(batch.output, expected, atol=1e-5)


@pytest.mark.parametrize(
    "family",
    [
        "granitemoe",
        *(
            pytest.param(family, marks=pytest.mark.slow)
            for family in ("mixtral", "qwen3_moe", "olmoe", "deepseek_v3")
        ),
    ],
)
def test_the_weights_turn_the_recorded_input_into_the_recorded_output(
    command, record, tmp_path, family
):
    save_with_tokenizer(family, tmp_path)
    model = load_model(".")
    weights = load_weights(".", model, layer=LAYER)
    after = record()
    assert_agrees_with_the_weights(after, after.hidden_states.astype(float), weights)

    before = record("--before-norm")
    total = before.hidden_states.astype(float) + before.residual.astype(float)
    rms = np.sqrt(np.mean(total**2, axis=1, keepdims=True) + model.norm_epsilon)
    normalized = total / rms * weights.norm()
    np.testing.assert_allclose(normalized, after.hidden_states.astype(float), atol=0.05)
    assert_agrees_with_the_weights(before, normalized, weights)

    flags = f"--model . --layer {LAYER} --input in.safetensors --norm --quant mxfp8 --backend sim"
    assert command("run", "--json", *flags.split()).json["verified"]
