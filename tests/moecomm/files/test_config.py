"""config.json files, published and made up."""

import json
from dataclasses import replace

import pytest

from moecomm._errors import InputError
from moecomm._files.models import load_model
from moecomm._layer.model import Gating
from tests.moecomm.cli import SHARED_DATA
from tests.moecomm.files.support import CONFIG, refused

BASE = {key: value for key, value in CONFIG.items() if key != "model_type"} | {
    "num_hidden_layers": 6
}
GROUPED = {"n_group": 2, "topk_group": 1, "routed_scaling_factor": 2.5}
LIKE_DEEPSEEK = Gating(scoring="sigmoid", bias="choice", scale=2.5, groups=2)


def published(name):
    path = SHARED_DATA / "model-configs" / f"{name}.json"
    if not path.exists():
        pytest.skip(f"{path.name} is its publisher's, and is not carried here")
    return load_model(str(path))


@pytest.fixture
def read(tmp_path):
    def read(config):
        path = tmp_path / "config.json"
        path.write_text(config if isinstance(config, str) else json.dumps(config))
        return load_model(str(path))

    return read


@pytest.mark.parametrize(
    ("name", "preset", "sizes", "runnable"),
    [
        ("DeepSeek-V3", "deepseek-v3", (7168, 256, 8, 2048, 2048, 61, 58), True),
        ("Kimi-K2-Instruct", "kimi-k2", (7168, 384, 8, 2048, 2048, 61, 60), True),
        ("Qwen3-30B-A3B", "qwen3-30b", (2048, 128, 8, 768, 0, 48, 48), True),
        ("Qwen3-235B-A22B", "qwen3-235b", (4096, 128, 8, 1536, 0, 94, 94), True),
        ("Mixtral-8x7B-v0.1", "mixtral-8x7b", (4096, 8, 2, 14336, 0, 32, 32), True),
        ("gpt-oss-20b", "gpt-oss-20b", (2880, 32, 4, 2880, 0, 24, 24), False),
        ("Llama-4-Scout-17B-16E-Instruct", None, (5120, 16, 1, 8192, 8192, 48, 48), False),
        ("Qwen3.5-35B-A3B", None, (2048, 256, 8, 512, 512, 40, 40), False),
    ],
)
def test_published_configs_give_their_sizes_and_equal_the_presets(name, preset, sizes, runnable):
    model = published(name)
    experts = (model.num_experts, model.top_k, model.width, model.shared_width)
    assert (model.hidden, *experts, model.layers, len(model.moe_layers)) == sizes
    assert (model.unsupported is None) == runnable
    if preset:
        assert replace(model, name=preset) == load_model(preset)


def test_a_published_dense_model_is_refused():
    with refused("dense 'qwen3' model"):
        published("Qwen3-8B")


def test_keys_that_look_alike_are_passed_over(read):
    text = BASE | {"top_k": 50, "index_topk": 512, "moe_intermediate_size": 3, "num_experts": None}
    model = read({"hidden_size": 1, "vision_config": {"hidden_size": 1152}, "text_config": text})
    assert (model.hidden, model.num_experts, model.top_k, model.width) == (8, 4, 2, 3)


@pytest.mark.parametrize(
    ("keys", "gating"),
    [
        ({}, Gating()),
        ({"model_type": "olmoe"}, Gating(normalize=False)),
        ({"model_type": "qwen3_moe", "norm_topk_prob": True}, Gating()),
        (GROUPED, LIKE_DEEPSEEK),
        (GROUPED | {"scoring_func": "sigmoid", "topk_method": "noaux_tc"}, LIKE_DEEPSEEK),
        (GROUPED | {"topk_method": "greedy"}, Gating(scale=2.5)),
        (
            GROUPED | {"topk_method": "group_limited_greedy"},
            Gating(scale=2.5, groups=2, group_best=1),
        ),
        ({"swiglu_limit": 7.0}, Gating(bias="logits")),
        ({"interleave_moe_layer_step": 1}, Gating(scoring="sigmoid", normalize=False)),
    ],
)
def test_routing_rules(read, keys, gating):
    assert read(BASE | keys).gating == gating


@pytest.mark.parametrize(
    ("keys", "layers"),
    [
        ({"first_k_dense_replace": 1, "moe_layer_freq": 2}, (2, 4)),
        ({"decoder_sparse_step": 2, "mlp_only_layers": [3]}, (1, 5)),
        ({"interleave_moe_layer_step": 3}, (2, 5)),
        ({"moe_layers": [4, 0]}, (0, 4)),
        ({"moe_layer_freq": [0, 1, 1, 0, 0, 0]}, (1, 2)),
        ({"mlp_layer_types": ["dense"] * 5 + ["sparse"]}, (5,)),
    ],
)
def test_which_layers_are_moe_layers(read, keys, layers):
    assert read(BASE | keys).moe_layers == layers


@pytest.mark.parametrize(
    ("keys", "reason"),
    [({"hidden_act": "gelu"}, "'gelu'"), ({"shared_expert_intermediate_size": 4}, "has a gate")],
)
def test_other_arithmetic_is_named(read, keys, reason):
    assert reason in read(BASE | keys).unsupported


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"scoring_func": "sqrtsoftplus"}, "scoring_func is 'sqrtsoftplus', but must be one of"),
        ({"topk_method": "lottery"}, "topk_method is 'lottery'"),
        ({"num_experts": 5}, "num_experts is 5, but must agree with num_local_experts"),
        ({"num_local_experts": None}, "must give the number of experts"),
        ({"n_group": 3}, "must divide the 4 experts"),
        ({"n_group": 2}, "topk_group is missing"),
        ({"n_group": 4, "topk_group": 1}, "must leave a token its 2 experts"),
        ({"first_k_dense_replace": 6}, "all of its 6 layers dense"),
        ({"norm_topk_prob": "false"}, "must be true or false"),
        ({"routed_scaling_factor": float("nan")}, "routed_scaling_factor is nan"),
        ({"num_hidden_layers": 10**12}, "from 1 to 4,096"),
        ({"hidden_size": 1e30}, "from 1 to 131,072"),
        ({"hidden_size": 2**17, "num_local_experts": 2**16}, "from 1 to 1,024"),
    ],
)
def test_refusals_name_the_key(read, keys, message):
    with refused(message):
        read(BASE | keys)


def test_a_key_given_twice_is_ambiguous(read):
    with refused("'hidden_size' is both 16 and 8"):
        read('{"hidden_size": 16, ' + json.dumps(BASE)[1:])


def test_a_value_of_any_type_reads_or_is_refused_in_one_line(read):
    config = BASE | GROUPED
    others = "model_type text_config scoring_func moe_layers mlp_layer_types moe_layer_freq"
    for key in [*config, *others.split(), "mlp_only_layers", "norm_topk_prob", "hidden_act"]:
        for value in (None, -1, 0, 0.5, True, "a\nb", [[]], {"a": 1}, float("inf")):
            try:
                assert read(config | {key: value}).moe_layers
            except InputError as error:
                assert str(error).isprintable()
