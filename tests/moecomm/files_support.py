"""A tiny Granite checkpoint, and ways to damage a file."""

import io
import json
import re

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from moecomm._errors import InputError
from moecomm._workload.expert_map import open_expert_map
from moecomm._workload.recordings import open_recording

BF16 = ml_dtypes.bfloat16
CONFIG = {
    "model_type": "granitemoe",
    "hidden_size": 8,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "intermediate_size": 6,
    "num_hidden_layers": 2,
}
SHAPES = {"router.layer": (4, 8), "input_linear": (4, 12, 8), "output_linear": (4, 8, 6)}
INDEX = "model.safetensors.index.json"


def tensor_name(layer, part):
    return f"model.layers.{layer}.block_sparse_moe.{part}.weight"


def save_checkpoint(folder, *, sharded=False, dtype=BF16):
    """Write a checkpoint, with a shard per tensor if sharded, and return its tensors."""
    rng = np.random.default_rng(0)
    tensors = {
        tensor_name(layer, part): rng.standard_normal(shape).astype(dtype)
        for layer in range(2)
        for part, shape in SHAPES.items()
    }
    (folder / "config.json").write_text(json.dumps(CONFIG))
    if sharded:
        weight_map = {name: f"shard-{i}.safetensors" for i, name in enumerate(tensors)}
        (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
        for name, shard in weight_map.items():
            save_file({name: tensors[name]}, folder / shard)
    else:
        save_file(tensors, folder / "model.safetensors")
    return tensors


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


def read_recording(path, model, layer):
    return open_recording(path, model)(layer)


def read_expert_map(path, model, layer, *, ranks, shared_ranks=0):
    return open_expert_map(path, model)(layer, ranks, shared_ranks)


def refused(message):
    """Expect an InputError of one line that holds this text."""
    return pytest.raises(InputError, match=rf"\A.*{re.escape(message)}.*\Z")


def assert_survives_damage(path, read, trials=150):
    """Cut or overwrite bytes of `path`. `read` must work or raise a one-line InputError."""
    whole, rng, refusals = path.read_bytes(), np.random.default_rng(1), 0
    for trial in range(trials):
        at = int(rng.integers(len(whole)))
        tail = whole[at + 1 :] if trial % 3 else b""
        path.write_bytes(whole[:at] + rng.bytes(trial % 3) + tail)
        try:
            read()
        except InputError as error:
            assert str(error).isprintable()
            refusals += 1
    assert refusals >= trials // 3
