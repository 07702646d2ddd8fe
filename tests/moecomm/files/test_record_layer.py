"""The recording script and the readers, against a checkpoint that transformers saves."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from moecomm._files.models import load_model, load_weights
from moecomm._files.tensors import read_input
from tests.moecomm.files.support import CONFIG

SCRIPT = Path(__file__).parents[3] / "scripts" / "record_layer.py"


def save_tiny_granite(folder):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(
        **CONFIG, vocab_size=8, num_attention_heads=2, initializer_range=0.5
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    vocabulary = {letter: number for number, letter in enumerate("abcdef")}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)


def test_the_loaded_weights_turn_the_recorded_input_into_the_recorded_output(tmp_path, monkeypatch):
    save_tiny_granite(tmp_path)
    (tmp_path / "text").write_text("abcdefabc")
    monkeypatch.chdir(tmp_path)
    arguments = "--model . --layer 1 --text text --tokens 5 --output in.safetensors"
    monkeypatch.setattr(sys, "argv", [SCRIPT.name, *arguments.split()])
    assert runpy.run_path(str(SCRIPT))["main"]() == 0

    model = load_model(".")
    weights, batch = load_weights(".", model, layer=1), read_input("in.safetensors", model)
    expected = np.zeros((5, 8))
    for token, x in enumerate(batch.hidden_states.astype(float)):
        ids = batch.topk_ids[token]
        assert ids.tolist() == np.argsort(-weights.router() @ x)[:2].tolist()
        for expert, share in zip(ids, batch.topk_weights[token], strict=True):
            gate_up, down = weights.expert(expert)
            gate, up = np.split(gate_up @ x, 2)
            expected[token] += share * down @ (gate / (1 + np.exp(-gate)) * up)
    np.testing.assert_allclose(load_file("in.safetensors")["output"], expected, atol=1e-5)
