"""Every MoE family of the installed transformers is read rightly, or moecomm says that it is not.

`pytest -m slow -s -k sweep` prints what became of each.
"""

import json
from collections import defaultdict
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest

import moecomm
import quant
from moecomm._errors import InputError
from moecomm._layer.router import Router
from moecomm._model.config import read_config
from moecomm._model.families import FAMILIES, family_of

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors_torch = pytest.importorskip("safetensors.torch")
zoo = pytest.importorskip("tests.moecomm.model.zoo")

TOLERANCE = 0.01
KINDS = zoo.config_classes()
NOT_BUILT = {
    "dots3_note_vision_encoder": "a vision tower, whose number of experts differs by layer",
    "vitpose_backbone": "it has no router: the caller names the one expert, by data set",
}
# These must go on matching: a reader that ran nothing would otherwise pass.
RUN = """
    axk2 bailing_hybrid beam cohere2_moe deepseek_ocr2_text deepseek_v2 deepseek_v3 deepseek_v32
    dots1 dots3_note_text exaone_moe flex_olmo glm4_moe glm4_moe_lite glm4v_moe_text glm_moe_dsa
    gpt_oss granitemoe kimi_linear laguna longcat_flash mellum mimo_v2_flash minicpm5_moe minimax
    mistral4 mistral_large4_text mixtral olmoe param2moe qwen2_moe qwen3_5_moe_text qwen3_moe
    qwen3_next qwen3_omni_moe_text qwen3_vl_moe_text sarvam_mla sarvam_moe solar_open step3p5
    unlimited_ocr_text
"""


def tokens():
    return torch.randn(40, zoo.HIDDEN, generator=torch.Generator().manual_seed(1)).bfloat16()


def output_of(block):
    output = block(tokens().float()[None])
    return (output[0] if isinstance(output, tuple) else output).reshape(-1, zoo.HIDDEN)


def weights_by_expert(ids, weights, size=zoo.EXPERTS):
    table = np.zeros((len(ids), size))
    np.put_along_axis(table, np.asarray(ids), np.asarray(weights), axis=1)
    return table


def their_routing(block):
    """[tokens, experts]: what each expert's result is multiplied by."""
    x = tokens().float()
    if not hasattr(block, "experts"):  # JetMoE sorts the pairs by expert
        _, token, weights, counts, _ = block.router(x)
        table = np.zeros((len(x), zoo.EXPERTS))
        table[token, np.repeat(range(zoo.EXPERTS), counts)] = weights
        return table
    if copies := getattr(block, "zero_expert_num", 0):  # LongCat hides them from its experts
        _, weights, ids = block.router(x)
        return weights_by_expert(ids, weights, zoo.EXPERTS + copies)
    calls = []
    with block.experts.register_forward_pre_hook(lambda _, args: calls.append(args[1:])):
        output_of(block)
    if not calls[0]:  # Llama-4 sends every token to every expert
        return block.router(x)[0].numpy()
    return weights_by_expert(*calls[0])


def assert_router_matches(ours, outer, block):
    """Our rule on their weights, which also covers the checkpoints that we do not read."""
    named = [(n, t) for n, t in block.state_dict().items() if not n.startswith("experts.")]
    (matrix,) = (tensor for _, tensor in named if tensor.shape == (ours.num_ids, zoo.HIDDEN))
    biases = [tensor.flatten() for _, tensor in named if tensor.numel() == ours.num_ids]
    assert len(biases) == bool(ours.gating.bias)
    stored = SimpleNamespace(router=matrix.numpy, router_bias=lambda: biases[0].numpy())
    got = weights_by_expert(*Router(ours, stored)(tokens().float().numpy()), ours.num_ids)
    expected = their_routing(block) * getattr(outer, "routed_scaling_factor", 1)
    np.testing.assert_array_equal(got != 0, expected != 0)
    np.testing.assert_allclose(got, expected, rtol=1e-3)


def assert_sizes_match(ours, model, blocks):
    assert ours.moe_layers == tuple(blocks)
    assert ours.num_experts == zoo.EXPERTS
    layer, block = blocks[ours.moe_layers[-1]]
    shapes = {name: tuple(tensor.shape) for name, tensor in layer.state_dict().items()}
    latent = any(zoo.LATENT in shape for shape in shapes.values())
    assert ours.hidden == (zoo.LATENT if latent else zoo.HIDDEN)
    shared = [
        s for name, s in shapes.items() if "shared" in name and ("down" in name or "out" in name)
    ]
    assert ours.shared_width == sum(np.prod(shape) for shape in shared) // zoo.HIDDEN
    for name, tensor in block.state_dict().items():
        if name.endswith(("experts.down_proj", "mlp.w2")) and not name.startswith(
            ("shared", "vision")
        ):
            assert tensor.numel() == ours.num_experts * ours.hidden * ours.width


def assert_norm_matches_or_is_refused(ours, folder, model, number, layer, block):
    """The block's input must be our norm of a sum that attention has been added to."""
    try:
        gain = moecomm.load_weights(str(folder), ours, layer=number).norm()
    except InputError as error:
        assert "is not one that moecomm computes" in str(error)
        return
    seen = {}
    for module in (layer.post_attention_layernorm, block):
        module.register_forward_pre_hook(lambda module, args: seen.update({module: args[0]}))
    model(input_ids=torch.arange(1, 9)[None], use_cache=False)
    total = seen[layer.post_attention_layernorm].numpy()
    expected = total / np.sqrt((total**2).mean(-1, keepdims=True) + ours.norm_epsilon) * gain
    np.testing.assert_allclose(seen[block].numpy(), expected, rtol=1e-4, atol=1e-5)


def outcome(command, model, folder, **saving):
    """None if a run matches transformers, or else the reason that the run gave."""
    zoo.save(model, folder, **saving)
    ours, blocks = moecomm.load_model(str(folder)), zoo.moe_blocks(model)
    number = max(blocks)
    layer, outer = blocks[number]
    block = getattr(outer, "text_moe", outer)
    if family_of(model.config.model_type):
        assert_sizes_match(ours, model, blocks)
        if not ours.unknown_routing:
            assert_router_matches(ours, outer, block)
    else:
        assert "does not know this family" in ours.notes[0]

    given, taken = folder / "in.safetensors", folder / "out.safetensors"
    safetensors_torch.save_file({"hidden_states": tokens()[:, : ours.hidden].contiguous()}, given)
    flags = ["--model", folder, "--layer", number, "--input", given, "--output", taken]
    run = command("run", "-n", 2, "--backend", "sim", "--quant", "none", "--json", *flags).json
    assert run["verified"]
    if run["exchange_only"]:
        assert any(ours.unsupported in note for note in run["notes"])
        return ours.unsupported
    expected = output_of(block)
    error = safetensors_torch.load_file(taken)["output"].float() - expected
    assert (error.norm(dim=1) / expected.norm(dim=1)).max() < TOLERANCE
    assert_norm_matches_or_is_refused(ours, folder, model, number, layer, block)
    return None


@pytest.fixture
def one_thread():
    """On tensors this small, more threads only spin."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="module")
def tally():
    outcomes = defaultdict(set)
    yield outcomes
    for name, reasons in outcomes.items():
        print(f"\n{name}: {'; '.join(sorted(r or 'matches' for r in reasons))}", end="")
    matched = sum(None in reasons for reasons in outcomes.values())
    print(f"\n{matched} match in some form, and {len(outcomes) - matched} run the exchange alone")


@pytest.mark.parametrize("name", KINDS)
def test_sweep(command, one_thread, tally, tmp_path, name):
    if name in NOT_BUILT:
        pytest.skip(f"{name} is not built: {NOT_BUILT[name]}")
    for variant in zoo.VARIANTS:
        model = zoo.build(KINDS[name], variant)
        for original in (True, False):
            folder = tmp_path / f"{variant}-{original}"
            tally[name].add(outcome(command, model, folder, save_original_format=original))
    assert None in tally[name] or name not in RUN.split()


@pytest.mark.parametrize(
    "name", ["deepseek_v4", "glm5_next_text", "hy_v4", "hy_v4_vl_text", "minimax_m3_vl_text"]
)
def test_the_clamped_gates_of_families_whose_checkpoints_are_not_read(one_thread, name):
    """Their configs run with seeded weights, so the formulas must still be theirs."""
    model = zoo.build(KINDS[name], "normalized")
    ours, _ = read_config(json.loads(model.config.to_json_string()), name)
    _, block = zoo.moe_blocks(model)[ours.moe_layers[-1]]
    x = 10 * tokens().float()  # far enough to be clamped
    assert ours.swiglu.limit and not ours.unsupported

    def ours_on(gate_up, down, form):
        return (
            quant.swiglu((x @ gate_up.T).numpy().astype(np.float16), **asdict(form))
            @ down.T.numpy()
        )

    experts, shared = block.experts, list(block.shared_experts.parameters())
    first = experts(x, torch.zeros(len(x), 1, dtype=torch.long), torch.ones(len(x), 1))
    for got, expected in (
        (ours_on(experts.gate_up_proj[0], experts.down_proj[0], ours.swiglu), first),
        (ours_on(torch.cat(shared[:-1]), shared[-1], ours.shared_swiglu), block.shared_experts(x)),
    ):
        assert np.linalg.norm(got - expected.numpy()) < 0.002 * expected.norm()


def test_every_family_that_we_claim_is_swept():
    swept = {name.removesuffix("_text") for name in KINDS}
    # One has only code of its own, one names DeepSeek-V3's code, and one wraps step3p5.
    assert FAMILIES.keys() - swept == {"deepseek", "kimi_k2", "step3p7"}


def default_config(kind):
    """As transformers would save it, with the sizes that have no default."""
    values = json.loads(kind().to_json_string())
    blanks = {"num_experts_per_tok": 2, "top_k_experts": 2, "moe_intermediate_size": 8}
    blanks |= {"num_experts": 8, "n_routed_experts": 8}
    values |= {name: blank for name, blank in blanks.items() if values.get(name, 0) is None}
    return values | {name: True for name in ("enable_moe_block", "is_moe") if name in values}


def block_in(model):
    return replace(model, notes=(), norm_epsilon=0, unsupported=bool(model.unsupported))


@pytest.mark.parametrize("name", sorted(KINDS.keys() - NOT_BUILT.keys()))
def test_a_key_left_to_its_default_reads_the_same_or_is_mentioned(name):
    values = default_config(KINDS[name])
    whole, _ = read_config(values, name)
    silent = []
    for key in values.keys() - {"model_type"}:
        try:
            model, _ = read_config({k: v for k, v in values.items() if k != key}, name)
        except InputError:
            continue
        told = set(model.notes) - set(whole.notes) or not family_of(name)
        if block_in(model) != block_in(whole) and not told:
            silent.append(key)
    assert not silent


@pytest.mark.parametrize(
    "name", ["glm4v_moe", "kimi_k25", "llama4", "qwen3_omni_moe", "qwen3_vl_moe", "step3p7"]
)
def test_a_multimodal_config_reads_as_its_text_model(name):
    values = json.loads(transformers.AutoConfig.for_model(name).to_json_string())
    alone = values.get("thinker_config", values)["text_config"]
    model, _ = read_config(values, "")
    assert block_in(model) == block_in(read_config(alone, "")[0])
    assert (model.hidden, model.layers) == (alone["hidden_size"], alone["num_hidden_layers"])
    assert ["talker_config" in note for note in model.notes] == (
        [True] if "talker_config" in values else []
    )
