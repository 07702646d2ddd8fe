"""Checkpoints in per-channel int8 and in MXFP4, against transformers on what they stand for."""

import json
import pickle

import numpy as np
import pytest

import moecomm
from moecomm._layer.experts import Experts
from tests.marks import BACKENDS
from tests.moecomm.files_support import BF16, assert_survives_damage, refused
from tests.moecomm.model.test_transformers import assert_run_matches, tokens
from tests.moecomm.model.tiny import HIDDEN, LAYER, build

torch = pytest.importorskip("torch")
safetensors_torch = pytest.importorskip("safetensors.torch")

SINGLE = "model.safetensors"
DOWN = f"model.layers.{LAYER}.mlp.experts.0.down_proj.weight"
STACKED_DOWN = f"model.layers.{LAYER}.mlp.experts.down_proj"


def compressed_tensors(name, codes, scale, offset):
    tensors = {name: codes, f"{name}_scale": scale.bfloat16()}
    return tensors | ({f"{name}_zero_point": offset.to(torch.int8)} if offset.any() else {})


def msmodelslim(name, codes, scale, offset):
    return {name: codes, f"{name}_scale": scale, f"{name}_offset": offset}


def flat_scales(name, codes, scale, offset):
    return {name: codes, f"{name}_scale": scale.squeeze(-1).half()}


def in_int8(folder, family, writer, *, symmetric=True, file=SINGLE, **saving):
    """Saves the checkpoint. Returns its tensors, and a float32 model of what they stand for.

    The codes stop short of 127, so that quantising their values again would give other codes.
    """
    model = build(family)
    model.save_pretrained(folder, **saving)
    values = {n: t.clone() for n, t in safetensors_torch.load_file(folder / SINGLE).items()}
    stored = dict(values)
    for name in (n for n in values if "expert" in n and "_proj" in n):
        scale = (values[name].abs().amax(-1, keepdim=True) / 90).bfloat16().float()
        offset = torch.zeros_like(scale) if symmetric else torch.randint(-30, 30, scale.shape) * 1.0
        codes = ((values[name] / scale).round() + offset).to(torch.int8)
        stored |= writer(name, codes, scale, offset)
        values[name] = (codes - offset) * scale
    safetensors_torch.save_file(values, folder / SINGLE)
    model = type(model).from_pretrained(folder, experts_implementation="eager")
    (folder / SINGLE).unlink()
    safetensors_torch.save_file(stored, folder / file)
    return stored, model


def in_mxfp4(folder):
    """Random codes and scales, which transformers' own decoder turns into the model's weights."""
    decode = pytest.importorskip("transformers.integrations.mxfp4").convert_moe_packed_tensors
    model = build("gpt_oss")
    model.save_pretrained(folder)
    stored = {n: t.clone() for n, t in safetensors_torch.load_file(folder / SINGLE).items()}
    for name, weight in model.state_dict().items():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            experts, columns, rows = stored.pop(name).shape
            shape = (experts, rows, columns // 32)
            codes = torch.randint(256, (*shape, 16), dtype=torch.uint8)
            scales = torch.randint(120, 124, shape, dtype=torch.uint8)
            stored |= {f"{name}_blocks": codes, f"{name}_scales": scales}
            weight.copy_(decode(codes, scales, dtype=torch.float32))
    safetensors_torch.save_file(stored, folder / SINGLE)
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "mxfp4"}
    (folder / "config.json").write_text(json.dumps(config))
    return stored, model


def load(folder):
    return moecomm.load_weights(str(folder), moecomm.load_model(str(folder)), layer=LAYER)


@pytest.mark.parametrize(
    ("family", "writer", "options"),
    [
        ("qwen3_moe", compressed_tensors, {}),
        ("mixtral", compressed_tensors, {"symmetric": False}),
        ("qwen2_moe", compressed_tensors, {"save_original_format": False}),
        ("olmoe", flat_scales, {}),
        ("deepseek_v3", msmodelslim, {"file": "quant_model_weights.safetensors"}),
        ("longcat_flash", msmodelslim, {"symmetric": False}),
    ],
)
def test_w8a8_matches_transformers(command, tmp_path, family, writer, options):
    _, model = in_int8(tmp_path, family, writer, **options)
    assert_run_matches(command, model, tmp_path)
    run = moecomm.run(model=tmp_path, layer=LAYER, ranks=2, tokens=5, backend="sim", quant="int8")
    assert run.verified and 0 < run.relative_error["float32"] < 0.05


@pytest.mark.parametrize(
    "index",
    ["quant_model_weights.safetensors.index.json", "quant_model_weight_w8a8_dynamic.index.json"],
)
def test_the_shards_of_msmodelslim(command, tmp_path, index):
    stored, model = in_int8(tmp_path, "qwen3_moe", msmodelslim)
    (tmp_path / SINGLE).unlink()
    shards = {name: f"part-{'scale' in name:d}.safetensors" for name in stored}
    (tmp_path / index).write_text(json.dumps({"weight_map": shards}))
    for shard in set(shards.values()):
        part = {name: stored[name] for name in stored if shards[name] == shard}
        safetensors_torch.save_file(part, tmp_path / shard)
    assert_run_matches(command, model, tmp_path)
    with refused("part-1.safetensors"):
        moecomm.run(model=tmp_path, backend="sim", output=tmp_path / "part-1.safetensors")


def per_token_int8(x):
    scale = np.abs(x).max() / 127
    return np.rint(x / scale).astype(np.int64), scale


def test_int8_experts_multiply_the_checkpoints_own_codes(tmp_path):
    """A W8A8 expert in integers, a token at a time, on the tensors of the file."""
    stored, _ = in_int8(tmp_path, "qwen3_moe", msmodelslim)

    def project(x, expert, part):
        name = f"model.layers.{LAYER}.mlp.experts.{expert}.{part}_proj.weight"
        codes, scale = per_token_int8(x)
        y = stored[name].numpy() @ codes * stored[f"{name}_scale"].numpy().ravel() * scale
        return y.astype(BF16).astype(np.float32)

    x, expected = tokens().float().numpy(), []
    ids = np.full((len(x), 3), -1)
    ids[:, 0] = np.arange(len(x)) % 6
    for row, expert in zip(x, ids[:, 0], strict=True):
        gate, up = project(row, expert, "gate"), project(row, expert, "up")
        activated = (gate / (1 + np.exp(-gate)) * up).astype(BF16).astype(np.float32)
        expected.append(project(activated, expert, "down"))
    np.savez(tmp_path / "x.npz", hidden_states=x, topk_ids=ids, topk_weights=np.ones(ids.shape))
    run = moecomm.run(model=tmp_path, layer=LAYER, input=tmp_path / "x.npz", backend="sim")
    # A tie in one rounding may go the other way. Other codes would change nearly every token.
    assert run.verified and (run.output == np.array(expected)).all(axis=1).mean() > 0.75


@pytest.mark.parametrize("backend", BACKENDS)
def test_mxfp4_matches_transformers(command, tmp_path, backend):
    assert_run_matches(command, in_mxfp4(tmp_path)[1], tmp_path, backend)


def test_mxfp4_weights_are_those_of_transformers_to_the_bit(tmp_path):
    experts = in_mxfp4(tmp_path)[1].model.layers[LAYER].mlp.experts.requires_grad_(False)
    weights = pickle.loads(pickle.dumps(load(tmp_path)))
    for number in range(6):
        gate_up, down = weights.expert(number)
        theirs = experts.gate_up_proj[number].T
        np.testing.assert_array_equal(gate_up, torch.cat([theirs[::2], theirs[1::2]]).numpy())
        np.testing.assert_array_equal(down, experts.down_proj[number].T.numpy())


@pytest.mark.parametrize("format", ["mxfp4", "mxfp8", "nvfp4", "int8", "fp8"])
def test_an_mxfp4_checkpoint_is_verified_in_any_format(tmp_path, format):
    in_mxfp4(tmp_path)
    norm = format.startswith("mx")
    run = moecomm.run(model=tmp_path, ranks=2, tokens=5, backend="sim", quant=format, norm=norm)
    assert run.verified and not run.exchange_only and run.gross_error is None


def test_ranks_that_quantise_stored_codes_again_fail_verification(tmp_path, monkeypatch):
    in_int8(tmp_path, "qwen3_moe", compressed_tensors)
    weight = Experts._weight
    monkeypatch.setattr(Experts, "_weight", lambda self, codes: weight(self, codes.dequantize()))
    assert not moecomm.run(model=tmp_path, ranks=2, tokens=5, backend="sim").verified


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda n, t: {n.replace("weight_scale", "input_scale"): t[:1]}, "input_scale"),
        (lambda n, t: {n: t[:1, 0]}, "of shape [1], which is not int8 with a scale for each"),
        (lambda n, t: {n: t.repeat(1, 2)}, "of shape [32, 2], which is not int8"),
        (lambda n, t: {n[:-6]: torch.zeros(len(t), HIDDEN).to(torch.float8_e4m3fn)}, "F8_E4M3"),
    ],
    ids=["static", "per tensor", "per group", "fp8"],
)
def test_another_scheme_runs_the_exchange_only_and_says_why(tmp_path, change, reason):
    stored, _ = in_int8(tmp_path, "qwen3_moe", compressed_tensors)
    for name in [name for name in stored if name.endswith("_scale")]:
        stored |= {n: t.clone() for n, t in change(name, stored[name]).items()}
    safetensors_torch.save_file(stored, tmp_path / SINGLE)
    run = moecomm.run(model=tmp_path, ranks=2, tokens=2, backend="sim")
    assert run.verified and reason in run.exchange_only_reason


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({f"{DOWN}_scale": None}, "is I8, but without scales it must be BF16"),
        ({f"{DOWN}_scale": torch.ones(7, 1)}, "has shape [7, 1], but the config implies [160]"),
        ({f"{DOWN}_offset": torch.ones(1)}, "_offset has shape [1]"),
        ({DOWN: torch.ones(160, 32)}, "is F32, but with a scale for each channel it must be I8"),
    ],
)
def test_one_wrong_tensor_of_w8a8_is_named(tmp_path, change, message):
    stored = in_int8(tmp_path, "qwen3_moe", msmodelslim)[0] | change
    kept = {name: tensor for name, tensor in stored.items() if tensor is not None}
    safetensors_torch.save_file(kept, tmp_path / SINGLE)
    with refused(message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({f"{STACKED_DOWN}_scales": None}, f"has no tensor {STACKED_DOWN}_scales"),
        ({f"{STACKED_DOWN}_bias": None}, f"has no tensor {STACKED_DOWN}_bias"),
        ({f"{STACKED_DOWN}_scales": torch.ones(6, 160, 3)}, "is F32, but in MXFP4 it must be U8"),
        ({f"{STACKED_DOWN}_blocks": torch.ones(6, 160, 48).byte()}, "implies [6, 160, 3, 16]"),
    ],
)
def test_one_wrong_tensor_of_mxfp4_is_named(tmp_path, change, message):
    stored = in_mxfp4(tmp_path)[0] | change
    kept = {name: tensor for name, tensor in stored.items() if tensor is not None}
    safetensors_torch.save_file(kept, tmp_path / SINGLE)
    with refused(message):
        load(tmp_path)


def test_a_norm_with_a_bias_is_refused(tmp_path):
    stored, _ = in_int8(tmp_path, "qwen3_moe", msmodelslim)
    stored[f"model.layers.{LAYER}.post_attention_layernorm.bias"] = torch.ones(HIDDEN)
    safetensors_torch.save_file(stored, tmp_path / SINGLE)
    with refused("(it has a bias); give tokens from after it"):
        load(tmp_path).norm()


@pytest.mark.parametrize("save", [in_mxfp4, lambda at: in_int8(at, "olmoe", msmodelslim)])
def test_damaged_checkpoints(tmp_path, save):
    save(tmp_path)
    assert_survives_damage(tmp_path / SINGLE, lambda: (w := load(tmp_path)) and w.expert(3), 45)
