"""The formats with an offset or a float scale for each token, against plain loops."""

import ml_dtypes
import numpy as np
import pytest

import moecomm
import quant
import ranks
from tests.marks import first_quick
from tests.moecomm.exchange.test_exchange import (
    PROTOCOLS,
    TWINS,
    assert_equals_plain_loops,
    random_case,
)

X = np.random.default_rng(0).standard_normal((3, 70)).astype(ml_dtypes.bfloat16)
IDS = [[0, 1], [2, 0], [1, -1]]
MODEL = moecomm.Model(
    name="small", hidden=70, num_experts=4, top_k=2, width=18, shared_width=6, layers=1
)
SENT = {
    "int8-asym": quant.dynamic_quant(X, symmetric=False),
    "int4-asym": quant.dynamic_quant(X, format="int4", symmetric=False),
    "fp8-token": quant.dynamic_quant(X, format="e4m3"),
    "nvfp4": quant.nvfp4_quant(X),
}


def spec(name, hidden=70):
    return moecomm.ExchangeSpec(num_experts=3, hidden=hidden, top_k=2, max_tokens=3, quant=name)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("name", TWINS)
@pytest.mark.parametrize("seed", range(6))
def test_equals_plain_loops(seed, name, protocol):
    """Odd seeds smooth the integer formats, where the protocol can."""
    case = random_case(seed, 3, protocol=protocol, quant=name, hidden=(2, 16, 38)[seed % 3])
    assert_equals_plain_loops(case, seed=seed, ranks_per_node=1 + seed % 4)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("name", "protocol"),
    first_quick((name, protocol) for name in TWINS for protocol in PROTOCOLS),
)
def test_equals_plain_loops_on_mpi(name, protocol):
    case = random_case(5, protocol=protocol, quant=name, hidden=38)
    assert len(case[2][0]) > 2
    assert_equals_plain_loops(case, backend="mpi", ranks_per_node=2)


@pytest.mark.parametrize("name", SENT)
def test_every_part_arrives_and_no_other_format_passes_for_it(name):
    def program(rank):
        exchange = moecomm.Exchange(rank, spec(name))
        others = [rows for other, rows in SENT.items() if other != name]
        for rows in (*others, quant.dynamic_quant(X), quant.mx_quant(X, format="e2m1")):
            with pytest.raises(moecomm.InputError, match="already quantised"):
                exchange.dispatch(rows, IDS)
        return exchange.dispatch(SENT[name], IDS)

    for got in ranks.run(program, 4):
        for part, sent in vars(SENT[name]).items():
            if isinstance(sent, np.ndarray):
                assert getattr(got.quantized, part).tobytes() == sent[got.source[:, 1]].tobytes()


@pytest.mark.parametrize(
    ("name", "row_bytes", "experts"),
    [
        ("int8-asym", 70 + 4 + 4, "int8"),
        ("int4-asym", 35 + 4 + 4, "int8"),
        ("fp8-token", 70 + 4, "fp8-token"),
        ("nvfp4", 35 + 5 + 4, "nvfp4"),
    ],
)
def test_a_run_is_verified_and_a_plan_counts_its_bytes(name, row_bytes, experts):
    flags = {"model": MODEL, "ranks": 3, "tokens": 5, "quant": name, "routing": "uniform"}
    run, plan = moecomm.run(**flags, backend="sim", rounds=2), moecomm.plan(**flags)
    assert run.verified and run.gross_error is None
    for result in (run, plan):
        assert (result.dispatch_row_bytes, result.expert_quant) == (row_bytes, experts)
        # 30 rows with their origins, and 2 counts between each of 9 pairs of ranks.
        assert result.dispatch.bytes == 30 * (row_bytes + 4) + 9 * 2 * 4


@pytest.mark.parametrize("name", ["int4-asym", "nvfp4"])
def test_an_odd_size_is_refused(name):
    with pytest.raises(moecomm.InputError, match=f"^hidden is 7, but {name} packs two .*: use an"):
        spec(name, hidden=7)


@pytest.mark.parametrize("call", [moecomm.run, moecomm.plan])
def test_the_experts_cannot_be_asymmetric(call):
    with pytest.raises(moecomm.InputError, match=r"'int4-asym', but .* no offsets: use int8$"):
        call(expert_quant="int4-asym")
