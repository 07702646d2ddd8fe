"""The formats reach every MoE layer, and change nothing else."""

import numpy as np
import pytest

import moecomm
import ranks
from scripts.model_quality.wiring import Formats, routed_experts, wired
from tests.model_quality import plain
from tests.moecomm.model.tiny import HIDDEN, build

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
zoo = pytest.importorskip("tests.moecomm.model.zoo")

IDS = torch.arange(8)[None]


def routed_tokens():
    rng = np.random.default_rng(0)
    ids = np.argsort(rng.random((12, 6)))[:, :3]
    return rng.normal(size=(12, HIDDEN)).astype("f"), ids, rng.random((12, 3), "f")


@pytest.mark.parametrize("combine", plain.COMBINE)
@pytest.mark.parametrize("dispatch", plain.DISPATCH)
def test_a_layer_equals_plain_loops(dispatch, combine):
    model = build("granitemoe").requires_grad_(False)
    experts, routed = routed_experts(model)[0], [*map(torch.from_numpy, routed_tokens())]
    with wired(model, Formats(dispatch, combine)):
        output = experts(*routed)
    expected = plain.experts_behind_a_wire(experts, dispatch, combine, *routed)
    # The twin's matmuls are in float64, so a rare result rounds the other way.
    assert (output == expected).float().mean() > 0.995
    assert (output - expected).norm() < 1e-3 * expected.norm()


@pytest.mark.parametrize("formats", [Formats("mxfp4"), Formats("fp8", "int8")], ids=str)
def test_one_rank_gives_the_bits_of_the_counter_protocol_on_three(formats):
    x, ids, weights = routed_tokens()
    sizes = {"num_experts": 6, "hidden": HIDDEN, "top_k": 3, "max_tokens": 12}

    def layer(rank, spec):
        mine, exchange = slice(rank.id, None, rank.size), moecomm.Exchange(rank, spec)
        got = exchange.dispatch(x[mine].astype(spec.dtype), ids[mine], weights[mine])
        y = got.x * np.repeat(got.experts + 1, got.counts)[:, None]
        return exchange.combine(y.astype(spec.dtype), got)

    counter = moecomm.ExchangeSpec(quant=formats.dispatch, combine_quant=formats.combine, **sizes)
    [alone] = ranks.run(layer, 1, args=(formats.spec(**sizes),))
    for rank, output in enumerate(ranks.run(layer, 3, args=(counter,))):
        assert output.tobytes() == alone[rank::3].tobytes()


@pytest.mark.parametrize("family", ["deepseek_v3", "gpt_oss", "qwen2_moe", "longcat_flash"])
def test_a_family_keeps_its_own_experts_and_is_put_back(family):
    model = zoo.build(transformers.CONFIG_MAPPING[family], "normalized")
    before = model(IDS).logits

    def error(formats):
        with wired(model, formats):
            return ((model(IDS).logits - before).norm(dim=-1) / before.norm(dim=-1)).median()

    assert len(routed_experts(model)) == len(zoo.moe_blocks(model))
    assert 0 < error(Formats()) < 0.01  # each of a few roundings to bfloat16 adds about 0.002
    assert error(Formats("int4")) > 10 * error(Formats())
    assert torch.equal(model(IDS).logits, before)


def test_routing_that_cannot_be_dispatched_gets_one_line():
    model = build("granitemoe").requires_grad_(False)
    before = model(IDS).logits
    one_line = r"^.*names expert 1 twice.*router$"
    with pytest.raises(moecomm.InputError, match=one_line), wired(model, Formats()):
        routed_experts(model)[0](torch.ones(1, HIDDEN), torch.tensor([[1, 1]]), torch.ones(1, 2))
    assert torch.equal(model(IDS).logits, before)
