"""config.json files, published and made up."""

import json
from dataclasses import replace

import pytest

from moecomm._errors import InputError
from moecomm._model import settings
from moecomm._model.config import read_config
from moecomm._model.loading import load_model
from moecomm._model.model import Gating, SwiGlu
from tests.moecomm.command import SHARED_DATA
from tests.moecomm.files_support import CONFIG, refused, save_checkpoint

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


def sizes_of(model):
    return model.hidden, model.num_experts, model.top_k, model.width, model.shared_width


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
        ("gpt-oss-20b", "gpt-oss-20b", (2880, 32, 4, 2880, 0, 24, 24), True),
        ("Llama-4-Scout-17B-16E-Instruct", None, (5120, 16, 1, 8192, 8192, 48, 48), False),
        ("Qwen3.5-35B-A3B", None, (2048, 256, 8, 512, 512, 40, 40), True),
    ],
)
def test_published_configs_give_their_sizes_and_equal_the_presets(name, preset, sizes, runnable):
    model = published(name)
    experts = (model.num_experts, model.top_k, model.width, model.shared_width)
    assert (model.hidden, *experts, model.layers, len(model.moe_layers)) == sizes
    assert (model.unsupported is None) == runnable
    assert (model.notes, model.unknown_routing) == ((), None)
    if preset:
        assert replace(model, name=preset) == load_model(preset)


@pytest.mark.parametrize(
    ("name", "sizes", "layers", "scoring", "scale", "noted"),
    [
        ("Nemotron-3-Super", (1024, 512, 22, 2688, 5376), (88, 40, 1), "sigmoid", 5, ["latent"]),
        ("DeepSeek-V4-Flash", (4096, 256, 6, 2048, 2048), (43, 43, 0), "sqrtsoftplus", 1.5, ["id"]),
        ("Step-3.7-Flash", (4096, 288, 8, 1280, 1280), (45, 42, 3), "sigmoid", 3, []),
    ],
)
def test_newer_published_configs(name, sizes, layers, scoring, scale, noted):
    model = published(name)
    assert sizes_of(model) == sizes
    assert (model.layers, len(model.moe_layers), model.moe_layers[0]) == layers
    assert model.gating == Gating(scoring=scoring, bias="choice", scale=scale)
    assert all(word in note for word, note in zip(noted, model.notes, strict=True))


def test_the_window_is_planned_for_the_latent_size(command):
    path = published("Nemotron-3-Super").name
    plan = command("plan", "--model", path, "-n", 32, "--tokens", 128, "--json").json
    assert (plan["model"]["hidden"], plan["hccl_buffsize_mib"]) == (1024, 332)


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
        ({"scoring_func": "sqrtsoftplus"}, Gating(scoring="sqrtsoftplus", bias="choice")),
        ({"moe_router_use_sigmoid": True, "use_expert_bias": False}, Gating(scoring="sigmoid")),
        ({"router_scaling_factor": 2.5, "num_expert_group": 2, "topk_group": 1}, LIKE_DEEPSEEK),
        ({"moe_renormalize": False}, Gating(normalize=False)),
        ({"model_type": "dbrx", "moe_normalize_expert_weights": None}, Gating(normalize=False)),
        (GROUPED | {"model_type": "mistral4"}, Gating(scale=2.5, groups=2)),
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
        ({"moe_layers_enum": "3, 4"}, (3, 4)),
        ({"hybrid_override_pattern": "ME*E-M"}, (1, 3)),
        ({"layers_block_type": ["mamba", "moe", "moe"], "num_hidden_layers": None}, (1, 2)),
        ({"layers_block_type": ["mamba", "attention"] * 3}, (0, 1, 2, 3, 4, 5)),
        ({"moe_layer_start_index": 2, "moe_layer_end_index": 4, "moe_layer_interval": 2}, (3,)),
        ({"moe_layer_freq": [0, 1, 1, 0, 0, 0]}, (1, 2)),
        ({"mlp_layer_types": ["dense"] * 5 + ["sparse"]}, (5,)),
    ],
)
def test_which_layers_are_moe_layers(read, keys, layers):
    assert read(BASE | keys).moe_layers == layers


@pytest.mark.parametrize(
    ("keys", "reason"),
    [({"hidden_act": "gelu"}, "'gelu'"), ({"swiglu_limit": 7}, "a clamped gate")],
)
def test_other_arithmetic_is_named(read, keys, reason):
    assert reason in read(BASE | keys).unsupported


@pytest.mark.parametrize(
    ("keys", "fields"),
    [
        ({"shared_expert_intermediate_size": 4}, {"shared_width": 4, "gated_shared": True}),
        ({"shared_expert_intermediate_size": 0}, {"shared_width": 0, "gated_shared": False}),
        (
            {"model_type": "gpt_oss", "swiglu_limit": 3, "swiglu_alpha": 2},
            {"swiglu": SwiGlu(limit=3, alpha=2, bias=1), "biased_experts": True},
        ),
        ({"model_type": "longcat_flash"}, {"zero_experts": 0, "copy_experts": 256}),
        ({"zero_expert_num": 3, "num_experts_per_tok": 7}, {"copy_experts": 3, "num_ids": 7}),
        ({"zero_expert_num": 3, "zero_expert_type": "zero"}, {"zero_experts": 3, "num_ids": 7}),
    ],
)
def test_kinds_of_expert(read, keys, fields):
    model = read(BASE | keys)
    assert {name: getattr(model, name) for name in fields} == fields
    assert model.unsupported is None


@pytest.mark.slow
def test_a_config_with_longcats_keys_sends_two_thirds_of_its_choices(read, command):
    sizes = {"hidden_size": 6144, "expert_ffn_hidden_size": 2048, "num_layers": 28}
    routing = {"n_routed_experts": 512, "moe_topk": 12, "routed_scaling_factor": 6.0}
    copies = {"zero_expert_num": 256, "zero_expert_type": "identity"}
    model = read({"architectures": ["LongcatFlashForCausalLM"]} | sizes | routing | copies)
    assert model.gating == Gating(bias="choice", normalize=False, scale=6)
    assert (model.notes, model.unknown_routing) == ((), None)
    flags = "plan", "--model", model.name, "-n", 16, "--tokens", 128
    assert "512 experts, 256 copy experts, top-12" in command(*flags).out
    for routing in ("uniform", "skew:3", "model"):
        rows = command(*flags, "--routing", routing, "--json").json["expert_load"]["rows"]
        assert len(rows) == 512 and sum(rows) == pytest.approx(16 * 128 * 8, rel=0.03)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"zero_expert_num": -1}, "zero_expert_num is -1"),
        ({"zero_expert_num": 2, "num_experts_per_tok": 7}, "only 6 experts"),
        ({"model_type": "gpt_oss", "swiglu_limit": 0}, "swiglu_limit is 0"),
        ({"scoring_func": 3}, "scoring_func is 3, but must be text"),
        ({"ffn_config": {"moe_top_k": 3}}, "ffn_config.moe_top_k is 3, but must agree"),
        ({"moe_layers_enum": "1,x"}, "must be a list of integers from 0 to 5"),
        ({"hybrid_override_pattern": "M*-"}, "all of its 3 layers dense"),
        ({"layers_block_type": ["mamba", "mlp"]}, "all of its 2 layers dense"),
        ({"moe_latent_size": -1}, "moe_latent_size is -1"),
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


@pytest.mark.parametrize("key", [*settings.EPSILON, *settings.SCALE])
@pytest.mark.parametrize("value", [float("nan"), float("inf"), -1e-6, "1e-6", True, [1]])
def test_an_epsilon_or_scale_must_be_a_positive_number(read, key, value):
    with refused(f"{key} is {value!r}, but must be a number"):
        read(CONFIG | {"rms_norm_eps": 1e-5} | {key: value})


@pytest.mark.parametrize("key", settings.LATENT)
def test_a_latent_size_is_the_size_on_the_wire(read, key):
    model = read(BASE | {key: 4})
    assert model.hidden == 4
    assert "latent" in model.unsupported
    assert key in model.notes[1]


@pytest.mark.parametrize(
    ("keys", "sizes"),
    [
        ({"num_experts_per_tok": None, "moe_topk": [3] * 6}, (8, 4, 3, 6, 0)),
        ({"moe_shared_expert_intermediate_size": 20, "n_shared_experts": 1}, (8, 4, 2, 6, 20)),
        ({"shared_experts_intermediate_size": 5, "n_shared_experts": 2}, (8, 4, 2, 6, 10)),
        (
            {"num_hidden_layers": None, "num_layers": 2, "expert_ffn_hidden_size": 3},
            (8, 4, 2, 3, 0),
        ),
    ],
)
def test_other_ways_to_give_sizes(read, keys, sizes):
    model = read(BASE | keys)
    [note] = model.notes
    assert sizes_of(model) == sizes and "has no model_type" in note


@pytest.mark.parametrize("name", ["llm_config", "language_config", "thinker_config"])
def test_other_wrappers(read, name):
    assert read({"model_type": "acme_vl", name: CONFIG}) == read(CONFIG)


@pytest.mark.parametrize(
    ("keys", "note"),
    [
        ({"moe_mystery": False}, "'moe_mystery'"),
        ({"expertChoice": 2, "capacity_factor": 1.5}, "'expertChoice', 'capacity_factor'"),
        ({"mlp_bias": True}, "'mlp_bias'"),
        ({"block_configs": [{"n_routed_experts": 2}]}, "'block_configs'"),
        ({"ffn_config": {"moe_mystery": 1}}, "'ffn_config.moe_mystery'"),
        ({f"moe_{n}": 1 for n in range(100)}, "'moe_11' and 88 more"),
        ({"model_type": "acme"}, "does not know this family (model_type is 'acme')"),
        ({"moe_intermediate_size": [3, 5]}, "the largest, 5, stands for all"),
        ({"share_expert_dim": 5, "n_shared_experts": 2}, "the width of all 2 shared experts"),
        ({"hybrid_override_pattern": "EX"}, "'X' in hybrid_override_pattern"),
        ({"mlp_layer_types": ["sparse", "odd"]}, "'odd' in mlp_layer_types"),
        ({"routed_scaling_factor": 2}, "not known to obey: routed_scaling_factor is 2"),
        ({"zero_expert_num": 1, "zero_expert_type": "odd"}, "are taken to add the token itself"),
        ({"num_hash_layers": 1}, "(0) choose experts by token id"),
    ],
)
def test_what_is_not_understood_gets_a_note_and_keeps_a_checkpoint_from_running(
    read, tmp_path, keys, note
):
    save_checkpoint(tmp_path)
    model = read(CONFIG | keys)
    (only,) = model.notes
    assert note in only
    assert model.unsupported is None  # seeded weights cannot be misread
    assert load_model(str(tmp_path)).unsupported


def test_keys_of_other_parts_and_of_training_get_no_note(read):
    keys = "router_aux_loss_coef router_jitter_noise moe_router_dtype attn_output_gate index_topk"
    keys += " num_kv_shared_layers mtp_mlp_layer_types n_groups output_scores top_k ep_size"
    assert read(CONFIG | dict.fromkeys(keys.split(), 1) | {"moe_mystery": None}).notes == ()


@pytest.mark.parametrize(
    "keys",
    [
        {"scoring_func": "tanh"},
        {"topk_method": "lottery", "n_group": 3},
        {"router_logit_softcapping": 30.0},
        {"moe_normalize_expert_weights": 2},
    ],
)
def test_an_unknown_routing_rule_stops_only_the_router(command, read, keys):
    model = read(CONFIG | keys)
    assert next(iter(keys)) in model.unknown_routing
    for arguments in (["plan"], ["run", "--backend", "sim"]):
        done = command(
            *arguments, "-n", 2, "--model", model.name, "--routing", "model", "--json"
        ).json
        assert done["routing"] == "uniform"
        assert any(model.unknown_routing in note for note in done["notes"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"num_local_experts": None, "num_experts_per_tok": None, "acmeExperts": 4}, "acmeExperts"),
        ({"num_experts_per_tok": None, "moe_active": 2}, "does not understand 'moe_active'"),
        ({"num_hidden_layers": None}, "gives the number of layers"),
    ],
)
def test_an_unknown_family_is_not_called_dense_or_wrong(read, keys, message):
    with refused(message) as refusal:
        read(BASE | {"model_type": "acme"} | keys)
    assert str(refusal.value).startswith("moecomm does not know where the 'acme' config")


def test_a_key_given_twice_is_ambiguous(read):
    with refused("'hidden_size' is both 16 and 8"):
        read('{"hidden_size": 16, ' + json.dumps(BASE)[1:])


@pytest.mark.parametrize("family", [None, "deepseek_v3", "gpt_oss", "longcat_flash"])
def test_a_value_of_any_type_reads_or_is_refused_in_one_line(family):
    config = BASE | GROUPED | {"model_type": family}
    others = ["model_type", "text_config", "thinker_config", "ffn_config", "moe\x1b[2J"]
    for key in [*sorted(settings.ALL), *others]:
        for value in (None, -1, 0, 0.5, True, "a\nb", [[]], [1, 2], {"moe\n": 1}, float("inf")):
            try:
                model, _ = read_config(config | {key: value}, "config.json")
                assert model.moe_layers
                told = (*model.notes, model.unsupported or "", model.unknown_routing or "")
                assert all(map(str.isprintable, told))
            except InputError as error:
                assert str(error).isprintable()
