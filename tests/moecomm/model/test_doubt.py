"""Checkpoints whose family is not one of transformers', or is not given."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import moecomm

SIZES = {
    "hidden_size": 16,
    "intermediate_size": 40,
    "moe_intermediate_size": 8,
    "n_routed_experts": 4,
    "n_shared_experts": 2,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 1,
    "moe_layer_freq": 1,
    "scoring_func": "softmax",
    "aux_loss_alpha": 0.001,
    "seq_aux": True,
}
RNG = np.random.default_rng(0)
X, ROUTER = RNG.standard_normal((6, 16)), RNG.standard_normal((4, 16)) / 8
EXPERTS = {
    name: {
        "gate": RNG.standard_normal((width, 16)) / 4,
        "up": RNG.standard_normal((width, 16)) / 4,
        "down": RNG.standard_normal((16, width)) / 4,
    }
    for name, width in [*((f"experts.{e}", 8) for e in range(4)), ("shared_experts", 16)]
}
TENSORS = {"model.layers.1.mlp.gate.weight": ROUTER} | {
    f"model.layers.1.mlp.{name}.{part}_proj.weight": matrix
    for name, parts in EXPERTS.items()
    for part, matrix in parts.items()
}


def block(x, top_k, normalized):
    """One token through the textbook block."""

    def expert(name):
        gate, up, down = EXPERTS[name].values()
        return down @ (gate @ x / (1 + np.exp(-gate @ x)) * (up @ x))

    scores = np.exp(ROUTER @ x)
    chosen = np.argsort(-scores)[:top_k]
    total = scores[chosen].sum() if normalized else scores.sum()
    routed = sum(scores[e] / total * expert(f"experts.{e}") for e in chosen)
    return routed + expert("shared_experts")


@pytest.fixture
def run(tmp_path):
    def run(keys, tensors=TENSORS, **options):
        (tmp_path / "config.json").write_text(json.dumps(SIZES | keys))
        save_file(tensors, tmp_path / "model.safetensors")
        np.savez(tmp_path / "in.npz", hidden_states=X)
        files = {"model": tmp_path, "input": tmp_path / "in.npz"}
        return moecomm.run(ranks=2, backend="sim", quant="none", **files, **options)

    return run


def assert_is_the_block(result, *, normalized):
    expected = np.array([block(x, result.model.top_k, normalized) for x in X])
    assert result.verified and result.layer == 1 and not result.exchange_only
    assert np.linalg.norm(result.output.astype(float) - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    "named", [{"model_type": "deepseek"}, {"architectures": ["DeepseekForCausalLM"]}]
)
@pytest.mark.parametrize(
    ("keys", "normalized"),
    [
        ({}, False),
        ({"norm_topk_prob": True}, True),
        ({"norm_topk_prob": True, "num_experts_per_tok": 1}, False),
    ],
)
def test_the_first_deepseek(run, named, keys, normalized):
    result = run(named | keys)
    assert_is_the_block(result, normalized=normalized)
    assert result.notes == []


@pytest.mark.parametrize("keys", [{}, {"model_type": None}, {"architectures": ["Acme"]}])
def test_a_checkpoint_with_no_type_runs_with_a_note(run, tmp_path, keys):
    result = run(keys)
    assert_is_the_block(result, normalized=True)
    [note] = result.notes
    assert "has no model_type" in note
    assert moecomm.plan(model=tmp_path / "config.json", ranks=2).notes[0] == note


@pytest.mark.parametrize("keys", [{"model_type": "acme"}, {"moe_mystery": 1}])
def test_a_doubt_can_be_overruled(run, keys):
    default = run(keys)
    assert default.exchange_only and any("--no-exchange-only" in note for note in default.notes)
    result = run(keys, exchange_only=False)
    assert_is_the_block(result, normalized=True)
    assert "run as plain SwiGLU, as asked, though its" in result.notes[-1]


def test_the_saved_placement_is_that_of_the_overruled_run(run, tmp_path):
    for name in ("acme", None):
        path = tmp_path / f"{name}.json"
        run({"model_type": name}, exchange_only=False, spare=2, save_placement=path)
    assert (tmp_path / "acme.json").read_text() == (tmp_path / "None.json").read_text()


@pytest.mark.parametrize(
    ("keys", "more", "cause"),
    [({"hidden_act": "gelu"}, {}, "gelu"), ({}, {"model.layers.1.mlp.bias": X}, "mlp.bias")],
)
def test_a_known_difference_cannot_be_overruled(run, keys, more, cause):
    checkpoint = {"model_type": "acme"} | keys, TENSORS | more
    assert not any("--no-exchange-only" in note for note in run(*checkpoint).notes)
    with pytest.raises(moecomm.InputError, match=cause):
        run(*checkpoint, exchange_only=False)
