import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from moecomm._model.loading import load_model, load_weights
from moecomm._model.model import Model
from tests.moecomm.files_support import (
    BF16,
    CONFIG,
    INDEX,
    assert_survives_damage,
    refused,
    save_checkpoint,
    tensor_name,
)

TINY = Model(name="tiny", hidden=8, num_experts=4, top_k=2, width=6, layers=2)


def load(source, layer=1):
    return load_weights(str(source), load_model(str(source)), layer=layer)


def test_the_preset_has_sizes_and_no_weights():
    model = load_model("granite-1b")
    assert (model.hidden, model.num_experts, model.top_k, model.width) == (1024, 32, 8, 512)
    assert load("granite-1b", 23) is None


@pytest.mark.parametrize("layer", [-1, 24])
def test_layer_out_of_range(layer):
    with refused("MoE layers, 0 to 23"):
        load("granite-1b", layer)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding):
    path = tmp_path / "mine.json"
    text = json.dumps(CONFIG | {"note": "café", "hidden_size": 8.0}, indent=1, ensure_ascii=False)
    path.write_text(text, encoding, newline="\r\n")
    assert load_model(str(path)) == replace(TINY, name=str(path))
    assert load(path) is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ([], "not an object"),
        ({}, "no model_type"),
        ({"model_type": "qwen3"}, "dense 'qwen3' model"),
        ({"text_config": {"num_experts": 4}}, "text_config.hidden_size is missing"),
        (CONFIG | {"hidden_size": True}, "hidden_size is True"),
        (CONFIG | {"num_local_experts": 0}, "num_local_experts is 0"),
        (CONFIG | {"num_experts_per_tok": 5}, "only 4 experts"),
    ],
)
def test_bad_configs(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with refused(message):
        load_model(str(tmp_path))


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32])
def test_weights_come_as_stored_in_any_process_and_folder(tmp_path, monkeypatch, sharded, dtype):
    tensors = save_checkpoint(tmp_path, sharded=sharded, dtype=dtype)
    monkeypatch.chdir(tmp_path)
    weights = pickle.loads(pickle.dumps(load(".")))
    monkeypatch.chdir(tmp_path.parent)
    expected = tensors[tensor_name(1, "router.layer")]
    np.testing.assert_array_equal(weights.router(), expected, strict=True)
    for number in np.arange(4):
        for got, part in zip(
            weights.expert(number), ("input_linear", "output_linear"), strict=True
        ):
            np.testing.assert_array_equal(got, tensors[tensor_name(1, part)][number], strict=True)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda tensors: {f"other.{n}": t for n, t in tensors.items()}, "unknown layout"),
        (lambda tensors: tensors | {tensor_name(0, "bias"): np.zeros(1)}, "moe.bias.weight"),
        (
            lambda tensors: tensors | {tensor_name(1, "bias"): np.zeros(1)},
            "1.block_sparse_moe.bias",
        ),
        (lambda tensors: tensors | {"model.layers.1.shared_mlp.w": np.zeros(1)}, "shared_mlp.w"),
        (
            lambda tensors: tensors | {tensor_name(1, "input_linear") + "_scale": np.zeros(1)},
            "_scale",
        ),
    ],
)
def test_an_unknown_layout_leaves_the_sizes(tmp_path, change, reason):
    save_file(change(save_checkpoint(tmp_path)), tmp_path / "model.safetensors")
    model = load_model(str(tmp_path))
    assert reason in model.unsupported
    assert replace(model, name="tiny", unsupported=None) == TINY
    assert load(tmp_path) is None


def test_experts_in_a_layer_that_is_read_as_dense_get_a_note(tmp_path):
    tensors = save_checkpoint(tmp_path) | {"model.layers.0.mlp.experts.0.w": np.zeros(1)}
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"first_k_dense_replace": 1}))
    (note,) = load_model(str(tmp_path)).notes
    assert note.endswith("layers that are read as dense: 0")


def test_a_dense_layer_is_refused_with_the_moe_layers():
    with refused("layer 2 of 'deepseek-v3' is dense; choose one of the MoE layers, 3 to 60"):
        load("deepseek-v3", 2)
    with refused("choose one of the MoE layers, 1, 3, 5, ..., 47"):
        load_weights("", replace(TINY, layers=48, moe_layers=range(1, 48, 2)), layer=0)


def test_a_pickled_checkpoint_is_not_opened(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps({}))
    with refused("pickles are never loaded"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"other": np.zeros(1)}, "has no tensor model.layers.1"),
        ({tensor_name(1, "router.layer"): np.zeros((8, 4))}, "config implies [4, 8]"),
        ({tensor_name(1, "router.layer"): np.zeros((4, 8), np.int8)}, "is I8"),
    ],
)
def test_wrong_tensors_are_found_before_any_is_read(tmp_path, tensors, message):
    save_checkpoint(tmp_path, sharded=True)
    save_file(tensors, tmp_path / "shard-3.safetensors")
    with refused(message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("config.json", "has no config.json"),
        (INDEX, "has neither model.safetensors nor"),
        ("shard-4.safetensors", "has no 'shard-4.safetensors'"),
    ],
)
def test_missing_files(tmp_path, file, message):
    save_checkpoint(tmp_path, sharded=True)
    (tmp_path / file).unlink()
    with refused(message):
        load(tmp_path)


def test_a_weights_file_is_not_a_model(tmp_path):
    save_checkpoint(tmp_path)
    with refused("pass its folder"):
        load(tmp_path / "model.safetensors")


@pytest.mark.parametrize("file", ["config.json", INDEX, "shard-4.safetensors"])
def test_damaged_checkpoints(tmp_path, file):
    save_checkpoint(tmp_path, sharded=True)
    assert_survives_damage(tmp_path / file, lambda: (w := load(tmp_path)) and w.expert(3))
