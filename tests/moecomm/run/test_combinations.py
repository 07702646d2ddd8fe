"""Seeded mixes of the flags: each run is verified, and its plan counts the same bytes."""

import random
from dataclasses import replace

import numpy as np
import pytest

import moecomm
from moecomm._transport import wire
from moecomm._transport.formats import COMBINE_FORMATS, FORMATS
from tests.moecomm.layer.support import MODEL, SMALL


def drawn(seed):
    """The flags that a run and a plan share, and those of the run alone."""
    pick = random.Random(seed).choice
    size, protocol = (
        pick(range(1, 6)),
        pick(["counter", "flags", "hierarchical", "payload", "dedup"]),
    )
    is_flat = protocol not in ("hierarchical", "dedup")
    model = replace(MODEL, zero_experts=pick([0, 1]), copy_experts=is_flat * pick([0, 2]))
    rng = np.random.default_rng(seed)
    ids = rng.random((pick([1, 7, 13]), model.num_ids)).argsort()[:, :2]
    ids[rng.random(ids.shape) < 0.3] = -1
    ids[0] = 3, 1  # a recording of nothing but -1 is refused
    both = {
        "model": replace(model, gated_shared=pick([False, True])),
        "ranks": size,
        "ranks_per_node": 2,
        "protocol": protocol,
        "routing": ids,
        "dtype": pick(["bfloat16", "float16"]),
        "quant": pick(list(FORMATS)),
        "expert_quant": pick([None, "none", "int8"]),
        "combine_quant": pick(list(COMBINE_FORMATS)),
        "micro_batches": pick([1, 2]),
        "shared_ranks": is_flat * pick(range(size)),
    }
    format = FORMATS[both["quant"]]
    smooth = is_flat and format.takes_smoothing
    only = not smooth and pick([False, False, True])
    return both, {"smooth": smooth, "exchange_only": only, "norm": format.is_mx and seed % 2 == 1}


@pytest.mark.parametrize(
    ("seed", "backend"),
    [
        *((seed, "sim") for seed in range(40)),
        pytest.param(40, "mpi", marks=pytest.mark.mpi),
        *(
            pytest.param(seed, "mpi", marks=[pytest.mark.mpi, pytest.mark.slow])
            for seed in (41, 42, 43)
        ),
    ],
)
def test_a_run_is_verified_and_its_plan_is_exact(seed, backend):
    both, own = drawn(seed)
    run, plan = moecomm.run(**both, **own, rounds=3, backend=backend), moecomm.plan(**both)
    assert run.mismatch is None
    assert (plan.rank_load, plan.expert_load) == (run.rank_load, run.expert_load)
    assert (plan.dispatch.matrix, plan.combine.matrix) == (run.dispatch.matrix, run.combine.matrix)


@pytest.mark.parametrize("protocol", ["counter", "hierarchical", "dedup"])
def test_a_combine_that_is_not_quantised_fails_verification(monkeypatch, protocol):
    flags = SMALL | {"protocol": protocol, "combine_quant": "mxfp8", "quant": "none"}
    assert moecomm.run(**flags).verified
    monkeypatch.setattr(wire, "wire_of", lambda _, *sizes, **__: wire.Wire(FORMATS["none"], *sizes))
    assert "differ from the reference" in moecomm.run(**flags).mismatch


@pytest.mark.parametrize("protocol", ["hierarchical", "dedup"])
def test_a_protocol_without_copy_experts_still_runs_and_plans_the_exchange(protocol):
    flags = {"model": replace(MODEL, copy_experts=3), "ranks": 2, "protocol": protocol}
    run = moecomm.run(**flags, routing="uniform", backend="sim")
    assert run.verified and run.exchange_only_reason.endswith("serve the model's copy_experts")
    assert moecomm.plan(**flags).dispatch.matrix == run.dispatch.matrix
    with pytest.raises(moecomm.InputError, match="copy_experts: run the exchange only"):
        moecomm.run(**flags, backend="sim", exchange_only=False)
