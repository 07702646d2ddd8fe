"""`moecomm run` on checkpoints that transformers saves, against its own MoE block."""

import json

import numpy as np
import pytest

from moecomm._layer.router import Router
from moecomm._model.loading import load_model, load_weights
from tests.marks import first_quick
from tests.moecomm.files_support import INDEX, refused
from tests.moecomm.model.tiny import FAMILIES, HIDDEN, LAYER, build

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")

# Each of a few roundings to bfloat16 adds about 0.002.
TOLERANCE = 0.01


def block_of(model):
    layer = getattr(model.model, "language_model", model.model).layers[LAYER]
    return getattr(layer, "block_sparse_moe", None) or layer.mlp


def tokens():
    return torch.randn(40, HIDDEN, generator=torch.Generator().manual_seed(1)).bfloat16()


def output_of(block):
    output = block(tokens().float()[None])
    return (output[0] if isinstance(output, tuple) else output)[0].detach()


def assert_run_matches(command, model, folder, backend="sim"):
    given, taken = folder / "in.safetensors", folder / "out.safetensors"
    safetensors_torch.save_file({"hidden_states": tokens()}, given)
    flags = [
        "--quant",
        "none",
        "--model",
        folder,
        "--layer",
        LAYER,
        "--input",
        given,
        "--output",
        taken,
    ]
    expected = output_of(block_of(model))
    run = command("run", "-n", 3, "--backend", backend, "--json", *flags).json
    assert run["verified"] and not run["exchange_only"]
    error = safetensors_torch.load_file(taken)["output"].float() - expected
    assert (error.norm(dim=1) / expected.norm(dim=1)).max() < TOLERANCE


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "saving",
    first_quick([{}, {"max_shard_size": "100KB"}, {"save_original_format": False}]),
    ids=["single", "sharded", "fused"],
)
def test_a_run_matches_the_block(command, tmp_path, family, saving):
    model = build(family)
    model.save_pretrained(tmp_path, **saving)
    assert (tmp_path / INDEX).exists() == ("max_shard_size" in saving)
    assert_run_matches(command, model, tmp_path)


@pytest.mark.slow
@pytest.mark.timeout(120)
@pytest.mark.parametrize("family", ["deepseek_v3", "gpt_oss", "longcat_flash"])
def test_so_does_a_run_on_mpi(command, tmp_path, family):
    model = build(family)
    model.save_pretrained(tmp_path)
    assert_run_matches(command, model, tmp_path, "mpi")


@pytest.mark.parametrize("published", [True, False], ids=["published", "fused"])
def test_qwen3_5_as_part_of_its_multimodal_model(command, tmp_path, published):
    transformers, text = pytest.importorskip("transformers"), build("qwen3_5_moe_text")
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 2}
    config = transformers.AutoConfig.for_model(
        "qwen3_5_moe",
        text_config=text.config.to_dict(),
        vision_config=vision | {"out_hidden_size": HIDDEN},
    )
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.model.language_model = text.model
    model.save_pretrained(tmp_path, save_original_format=published)
    names = safetensors_torch.load_file(tmp_path / "model.safetensors")
    assert f"model.language_model.layers.{LAYER}.mlp.shared_expert_gate.weight" in names
    assert_run_matches(command, model, tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_router_matches(tmp_path, family):
    model = build(family)
    model.save_pretrained(tmp_path)
    block, x = block_of(model), tokens().float()
    _, expected_weights, expected_ids = (getattr(block, "router", None) or block.gate)(x)
    ours = load_model(str(tmp_path))
    ids, weights = Router(ours, load_weights(str(tmp_path), ours, layer=LAYER))(x.numpy())
    expected_ids, order = expected_ids.sort()
    np.testing.assert_array_equal(np.sort(ids), expected_ids.numpy())
    np.testing.assert_allclose(
        np.take_along_axis(weights, np.argsort(ids), axis=1),
        expected_weights.gather(1, order).detach().numpy(),
        rtol=1e-4,
    )


def in_fp8(tensor):
    """Codes, and a different scale for each block of 128 x 128; and what they stand for."""
    *stack, rows, columns = tensor.shape
    scale = 2.0 ** torch.randint(-8, -3, (*stack, -(-rows // 128), -(-columns // 128)))
    spread = scale.repeat_interleave(128, -2).repeat_interleave(128, -1)[..., :rows, :columns]
    codes = (tensor / spread).to(torch.float8_e4m3fn)
    return codes, scale, codes.float() * spread


@pytest.mark.parametrize("published", [True, False], ids=["apart", "fused"])
def test_fp8_weights_are_multiplied_by_their_block_scales(command, tmp_path, published):
    model = build("deepseek_v3")
    model.save_pretrained(tmp_path, save_original_format=published)
    file = tmp_path / "model.safetensors"
    values = {name: tensor.clone() for name, tensor in safetensors_torch.load_file(file).items()}
    stored = dict(values)
    for name in (name for name in stored.copy() if "experts." in name):
        stored[name], stored[f"{name}_scale_inv"], values[name] = in_fp8(values[name])
    safetensors_torch.save_file(values, file)
    model = type(model).from_pretrained(tmp_path, experts_implementation="eager")

    folder = tmp_path / "fp8"
    folder.mkdir()
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (folder / "config.json").write_text(json.dumps(config))
    safetensors_torch.save_file(stored, folder / file.name)
    assert_run_matches(command, model, folder)

    unscaled = {name: tensor for name, tensor in stored.items() if "scale_inv" not in name}
    safetensors_torch.save_file(unscaled, folder / file.name)
    with refused("is F8_E4M3, but without scales"):
        load_weights(str(folder), load_model(str(folder)), layer=LAYER)
