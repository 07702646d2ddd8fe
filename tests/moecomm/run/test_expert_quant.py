"""The experts' format, apart from the wire's."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import moecomm
import quant
import ranks
from moecomm._layer.experts import Experts

BF16 = ml_dtypes.bfloat16
MODEL = moecomm.Model(
    name="small", hidden=70, num_experts=4, top_k=2, width=8, shared_width=6, layers=1
)
SMALL = {"model": MODEL, "ranks": 3, "tokens": 5, "backend": "sim"}
NOT_ALONE = "is not the wire's alone"


@pytest.mark.parametrize(
    "flags",
    [
        {"quant": "int8", "expert_quant": "none"},
        {"quant": "none", "expert_quant": "int4", "dtype": "float16"},
        {"quant": "fp8", "expert_quant": "int8", "protocol": "hierarchical", "ranks_per_node": 2},
        {"quant": "mxfp4", "expert_quant": "none", "norm": True},
        {"quant": "mxfp8", "expert_quant": "mxfp4", "norm": True},
    ],
    ids=str,
)
def test_mixed_formats_are_verified_and_move_the_same_bytes(flags):
    mixed = moecomm.run(**SMALL, **flags, rounds=2)
    alike = moecomm.run(**SMALL, **flags | {"expert_quant": None}, rounds=2)
    assert mixed.verified and mixed.gross_error is None
    assert (mixed.expert_quant, alike.expert_quant) == (flags["expert_quant"], flags["quant"])
    assert (mixed.dispatch, mixed.combine) == (alike.dispatch, alike.combine)
    assert mixed.output.tobytes() != alike.output.tobytes()


def layer_output(model, x, wire, experts):
    spec = moecomm.ExchangeSpec(num_experts=4, hidden=70, top_k=2, max_tokens=3, quant=wire)
    ids, factors = np.array([[0, 3], [2, -1], [-1, -1]]), np.full((3, 2), 0.5, np.float32)

    def program(rank):
        weights = moecomm.SeededWeights(model)
        layer = moecomm.Layer(rank, spec, model=model, weights=weights, expert_quant=experts)
        return layer(x, expert_ids=ids, weights=factors).output

    return ranks.run(program, 2)[0]


@pytest.mark.parametrize("experts", ["none", "fp8"])
def test_the_wire_only_rounds_the_routed_tokens(experts):
    x = np.random.default_rng(0).standard_normal((3, 70)).astype(BF16)
    arrived = quant.dynamic_quant(x, format="int4").dequantize().astype(BF16)
    routed = replace(MODEL, shared_width=0)
    expected = layer_output(routed, arrived, "none", experts)
    assert layer_output(routed, x, "int4", experts).tobytes() == expected.tobytes()
    # The last token goes to the shared expert alone.
    ours, unsent = (layer_output(MODEL, x, wire, experts)[2] for wire in ("int4", "none"))
    assert ours.any() and ours.tobytes() == unsent.tobytes()


def test_ranks_that_ignore_the_flag_fail_verification(monkeypatch):
    make = Experts.__init__
    monkeypatch.setattr(Experts, "__init__", lambda self, m, _, dtype: make(self, m, "int8", dtype))
    assert not moecomm.run(**SMALL, quant="int8", expert_quant="none").verified


def test_a_plan_holds_the_experts_in_their_own_format():
    wide, narrow = (moecomm.plan(quant="int8", expert_quant=name) for name in ("none", None))
    # Granite's 32 experts have 3 * 1024 * 512 weights each, in 2048 rows with a float32 scale.
    assert wide.host_bytes - narrow.host_bytes == 32 * (3 * 1024 * 512 - 2048 * 4)
    assert wide.dispatch == narrow.dispatch


@pytest.mark.parametrize("call", [moecomm.run, moecomm.plan])
@pytest.mark.parametrize("size", ["hidden", "width", "shared_width"])
def test_a_size_that_the_experts_cannot_pack(call, size):
    with pytest.raises(moecomm.InputError, match=r" 7, but int4 packs two .* --expert-quant$"):
        call(model=replace(MODEL, **{size: 7}), quant="int8", expert_quant="int4")


@pytest.mark.parametrize(
    ("flags", "formats", "warns"),
    [
        ("--quant int8", "dispatch int8, experts int8, combine none", True),
        ("--quant int8 --expert-quant none", "dispatch int8, experts none, combine none", False),
        ("--quant none --expert-quant fp8", "dispatch none, experts fp8, combine none", True),
        ("--quant none", "dispatch none, experts none, combine none", False),
        ("--expert-quant fp8 --exchange-only", "dispatch int8, combine none", False),
        ("--quant none --combine-quant int8", "dispatch none, experts none, combine int8", False),
        ("-n 2,3 --expert-quant none", "dispatch int8, experts none, combine none", False),
    ],
)
def test_reports_say_what_is_quantised(run_tiny, tmp_path, flags, formats, warns):
    out = run_tiny("--tokens", 3, *flags.split(), "--report", tmp_path / "page.html").out
    page = (tmp_path / "page.html").read_text().replace("&#39;", "'")
    for text in (out, page):
        assert formats in text
        lines = [line for line in text.splitlines() if NOT_ALONE in line]
        assert bool(lines) == warns and all("--expert-quant" in line for line in lines)


@pytest.mark.parametrize(
    ("flags", "cells"),
    [
        ((), ["nothing", "dispatch, experts"]),
        (("--expert-quant", "none"), ["nothing", "dispatch"]),
        (("--combine-quant", "mxfp8"), ["combine", "dispatch, experts, combine"]),
        (("--expert-quant", "int8"), ["experts", "dispatch, experts"]),
    ],
)
def test_each_row_of_a_table_says_it(run_tiny, tmp_path, flags, cells):
    flags += "--tokens", 3, "--quant", "none,fp8", "--report", tmp_path / "page.html"
    rows = run_tiny(*flags).out.splitlines()[4:6]
    assert [" ".join(row.split()[7:-2]) for row in rows] == cells
    page = (tmp_path / "page.html").read_text()
    assert [part.split("<")[0] for part in page.split('data-heading="quantised">')[1:]] == cells
