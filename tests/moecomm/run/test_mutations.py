"""Plants one fault at a time in the code that the ranks run. Each must fail verification."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import moecomm
import quant
from moecomm._layer import router
from moecomm._layer.experts import Experts
from moecomm._layer.layer import Layer
from moecomm._layer.norm import Norm
from moecomm._layer.stand_ins import StandIns
from moecomm._protocols.counter import Counter
from moecomm._protocols.dedup import Dedup
from moecomm._run.experiment import Experiment
from moecomm._transport import wire
from moecomm._transport.blocks import BlockMailbox
from moecomm._transport.mailbox import Mailbox, Results
from tests.moecomm.command import TINY_CONFIG

NORM = "--norm --quant mxfp8"
DIFFER = "tokens differ from the reference"
CHECK_ROUND = "the check round"


@pytest.fixture
def run(run_tiny, tiny_model, tmp_path):
    """Runs with these flags, these arrays for input, and these changes to the model's config."""

    def run(flags="", config=None, **arrays):
        sizes = TINY_CONFIG | {"model_type": "deepseek_v2", "n_shared_experts": 1}
        tiny_model.write_text(json.dumps(sizes | (config or {})))
        if arrays:
            np.savez(tmp_path / "in.npz", **arrays)
        tokens = ("--input", tmp_path / "in.npz") if arrays else ("--tokens", 3)
        return run_tiny("-n", 2, *tokens, "--output", tmp_path / "out.npz", *flags.split())

    return run


@pytest.fixture
def caught(run, monkeypatch, tmp_path):
    """Checks that a run is verified, and that with `owner.name` wrapped it fails with `message`."""

    def caught(owner, name, wrapper, message, flags="", **options):
        assert run(flags, **options).out.startswith("Verified")
        (tmp_path / "out.npz").unlink()
        original = getattr(owner, name)

        def mutant(*arguments, **keywords):
            return wrapper(original, *arguments, **keywords)

        monkeypatch.setattr(owner, name, mutant)
        done = run(flags, **options)
        line = done.out.splitlines()[0]
        assert done.status == 1 and line.startswith("FAILED") and message in line
        assert not (tmp_path / "out.npz").exists()

    return caught


def after(change):
    """A wrapper that changes what a function returns."""
    return lambda original, *arguments, **keywords: change(original(*arguments, **keywords))


zeros = after(np.zeros_like)
nans = after(lambda y: np.full_like(y, np.nan))
scale_doubled = after(lambda q: replace(q, scale=q.scale * 2))


def halves_swapped(swiglu, x, **options):
    return swiglu(np.roll(x, x.shape[-1] // 2, axis=-1), **options)


def gate_and_up_swapped(init, self, experts, *arguments):
    swapped = [replace(e, gate_up=np.roll(e.gate_up, len(e.gate_up) // 2, axis=0)) for e in experts]
    init(self, swapped, *arguments)


def weights_reversed(add_up, self, outgoing, weights, shared):
    return add_up(self, outgoing, weights[:, ::-1], shared)


def stale(at, lag):
    """In round `at`, counted from 0, a call returns what it did `lag` rounds before."""
    history = {}

    def wrapper(original, self, *arguments):
        seen = history.setdefault(self, [])
        seen.append(original(self, *arguments))
        return seen[at - lag] if len(seen) == at + 1 else seen[-1]

    return wrapper


@pytest.mark.parametrize("format", ["none", "int8", "mxfp4"])
@pytest.mark.parametrize(
    ("name", "wrapper"),
    [("__call__", zeros), ("__call__", nans), ("__init__", gate_and_up_swapped)],
    ids=["zeros", "NaN", "gate and up swapped"],
)
def test_wrong_experts(caught, name, wrapper, format):
    caught(Experts, name, wrapper, DIFFER, f"--quant {format}")


@pytest.mark.parametrize("wrapper", [zeros, nans], ids=["zeros", "NaN"])
def test_wrong_stand_ins(caught, wrapper):
    caught(StandIns, "__call__", wrapper, DIFFER, "--exchange-only")


def test_a_wrong_scale_on_the_wire(caught):
    caught(wire.Wire, "decode", scale_doubled, DIFFER)


def coarser(q):
    return replace(q, codes=np.rint(q.codes / 2).astype(np.int8), scale=q.scale * 2)


def test_a_gross_error_is_told_beside_the_failure(caught):
    caught(Experts, "__call__", zeros, "on the same routing: its relative error is 1")


@pytest.mark.parametrize(
    ("name", "wrapper", "flags", "step"),
    [
        ("dynamic_quant", scale_doubled, "--quant int8", "int8 quantisation"),
        ("dynamic_quant", scale_doubled, "--quant int4 --exchange-only", "int4 quantisation"),
        ("dynamic_quant", after(coarser), "--quant int8", "int8 quantisation"),
        ("block_quant", scale_doubled, "--quant fp8", "fp8 quantisation"),
        ("mx_quant", after(lambda q: replace(q, scale=q.scale - 1)), "--quant mxfp4", "mxfp4"),
        ("swiglu", halves_swapped, "--quant none", "SwiGLU"),
        ("swiglu", halves_swapped, "--quant int4", "SwiGLU"),
        ("grouped_matmul", zeros, "--quant int4", "the matmul"),
        ("grouped_matmul", nans, "--quant none", "the matmul"),
        ("grouped_matmul", after(lambda y: (y * 1.03).astype(y.dtype)), "--quant mxfp4", "matmul"),
        ("add_rms_norm_mx_quant", after(lambda n: replace(n, x=-n.x)), NORM, "the norm's sum"),
        (
            "add_rms_norm_mx_quant",
            lambda norm, x1, x2, gain, _, **options: norm(x1, x2, np.ones_like(gain), **options),
            NORM,
            "the norm gave",
        ),
        (
            "add_rms_norm_mx_quant",
            lambda norm, *arrays, **options: norm(*arrays, **options | {"epsilon": 0.01}),
            NORM,
            "the norm's 1/rms",
        ),
    ],
)
def test_a_fault_in_quant_which_both_sides_call(caught, name, wrapper, flags, step):
    caught(quant, name, wrapper, step, flags)


@pytest.mark.parametrize("format", ["none", "int8", "mxfp4"])
@pytest.mark.parametrize(("channel", "factor"), [(1, 0), (33, -1), (62, 1.05), (5, np.nan)])
def test_a_matmul_that_is_wrong_in_one_channel(caught, format, channel, factor):
    def spoiled(y):
        y[:, channel] = y[:, channel].astype(np.float32) * factor
        return y

    caught(quant, "grouped_matmul", after(spoiled), "the matmul", f"--quant {format}")


@pytest.mark.parametrize(
    ("name", "format"), [("dynamic_quant", "int8"), ("block_quant", "fp8"), ("mx_quant", "mxfp4")]
)
@pytest.mark.parametrize("channel", [33, 126])
def test_weights_that_are_wrong_in_one_channel(caught, name, format, channel):
    def spoiled(q):
        q.codes[channel : channel + 1] = 0  # there are not so many tokens
        return q

    config = {"intermediate_size": 64}
    caught(
        quant, name, after(spoiled), f"{format} quantisation", f"--quant {format}", config=config
    )


def test_a_fault_in_quant_that_tokens_of_zeros_would_hide(caught):
    caught(quant, "grouped_matmul", zeros, "the matmul", hidden_states=np.zeros((4, 64)))


@pytest.mark.parametrize("flags", ["", "--exchange-only", NORM])
def test_the_router_picks_the_worst_experts(caught, flags):
    caught(router, "_best", lambda best, merit, count: best(-merit, count), "other experts", flags)


def test_the_router_breaks_ties_the_other_way(caught):
    def highest_first(best, merit, count):
        return merit.shape[1] - 1 - best(merit[:, ::-1], count)

    caught(router, "_best", highest_first, "[5, 4], not [0, 1]", hidden_states=np.zeros((2, 64)))


def test_the_router_gives_wrong_weights(caught):
    caught(router.Router, "__call__", after(lambda r: (r[0], r[1][:, ::-1])), DIFFER)


def test_the_norm_drops_the_residual(caught):
    flags = f"{NORM} --routing uniform"
    caught(Norm, "__call__", lambda norm, self, x, residual: norm(self, x, None), DIFFER, flags)


def test_the_next_residual_is_wrong(caught):
    caught(Norm, "__call__", after(lambda n: (n[0], -n[1])), "6 of 6 residuals differ", NORM)


def test_the_shared_expert_is_dropped(caught):
    caught(Layer, "_shared_output", after(lambda y: None), DIFFER)


def test_the_counts_are_wrong(caught):
    caught(Layer, "__call__", after(lambda r: replace(r, counts=r.counts + 1)), "rank 0 counted")


def stale_rows(at, lag):
    """Only the rows are old. Their origins and counts are this round's."""
    old_codes = stale(at, lag)

    def wrapper(collect, self, half):
        new = collect(self, half)
        old = old_codes(lambda _: new, self)
        return replace(new, codes=old.codes, scales=old.scales)

    return wrapper


@pytest.mark.parametrize(("at", "lag"), [(1, 1), (2, 1), (2, 2), (7, 7), (9, 1), (9, 2), (9, 4)])
def test_stale_rows_of_one_token(caught, at, lag):
    flags = f"--tokens 1 --rounds {at + 1}"
    caught(Mailbox, "collect", stale_rows(at, lag), f"round {at + 1} differs", flags)


@pytest.mark.parametrize("value", [0, 1])
@pytest.mark.parametrize("flags", ["", "--exchange-only", "--protocol flags"])
def test_stale_rows_of_equal_tokens(caught, value, flags):
    states, flags = np.full((4, 64), float(value)), f"--rounds 3 {flags}"
    caught(Mailbox, "collect", stale_rows(2, 2), "round 3 differs", flags, hidden_states=states)


@pytest.mark.parametrize("flags", ["--rounds 2", "--rounds 10", "--rounds 3 --exchange-only"])
def test_counts_that_are_sent_in_two_rounds_only(run, monkeypatch, flags):
    send = Counter.send_dispatch

    def forgetful(self, outgoing):
        if self.round >= 2:
            read = self.mailbox._counts.read
            self.mailbox._counts = SimpleNamespace(read=read, put=lambda *_, **__: None)
        send(self, outgoing)

    assert run(flags).status == 0
    monkeypatch.setattr(Counter, "send_dispatch", forgetful)
    done = run(flags)  # stale counts deliver stale rows, which stops a rank
    assert done.status == 1 and "Verified" not in done.out
    # It is the check round's other routing that shows it.
    monkeypatch.setattr(Experiment, "_rerouted", lambda self, ids, *_: ids)
    assert run(flags).status == 0


@pytest.mark.parametrize("flags", ["--rounds 4", "--routing uniform", "--tokens 1 --rounds 2"])
def test_no_expert_is_taken_for_the_last_one(caught, flags):
    def wrapped_around(dispatch, self, x, ids, weights, smooth):
        free = [max({*range(6)} - {*token}) for token in ids.tolist()]
        return dispatch(self, x, np.where(ids < 0, np.c_[free], ids), weights)

    caught(moecomm.Exchange, "dispatch", wrapped_around, CHECK_ROUND, flags)


def test_dedup_does_not_round_as_the_other_protocols_do(run, monkeypatch):
    options = {"flags": "--protocol dedup", "config": {"num_experts_per_tok": 4}}
    assert run(**options).status == 0
    monkeypatch.setattr(Dedup, "sums_by_rank", False)
    assert DIFFER in run(**options).out


def test_stale_blocks_of_payload(caught):
    flags = "--protocol payload --tokens 1 --rounds 3"
    caught(BlockMailbox, "collect", stale_rows(2, 2), "round 3 differs", flags)


def test_stale_results_at_top_1(caught):
    options = {"flags": "--tokens 1 --rounds 3", "config": {"num_experts_per_tok": 1}}
    caught(Results, "sum", stale(2, 1), "round 3 differs", **options)


@pytest.mark.parametrize("flags", ["--routing uniform", "--routing skew:2 --exchange-only"])
def test_weights_are_reversed_where_all_are_equal(caught, flags):
    caught(Results, "sum", weights_reversed, CHECK_ROUND, flags)


def test_weights_are_reversed_where_a_file_has_equal_ones(caught):
    arrays = {"hidden_states": np.eye(2, 64), "topk_ids": [[0, 5], [3, 1]]}
    caught(Results, "sum", weights_reversed, CHECK_ROUND, **arrays)


def test_the_weight_of_top_1_is_ignored(caught):
    def unweighted(add_up, self, outgoing, weights, shared):
        return add_up(self, outgoing, np.ones_like(weights), shared)

    config = {"num_experts_per_tok": 1}
    caught(Results, "sum", unweighted, CHECK_ROUND, "--routing uniform", config=config)


def test_rows_are_swapped_between_equal_tokens(caught):
    swapped = after(lambda out: out[::-1])
    caught(Counter, "receive_combine", swapped, CHECK_ROUND, hidden_states=np.ones((4, 64)))


@pytest.mark.parametrize("shift", [1, 127, 128, 254, 127 * 128])
def test_a_rank_runs_another_expert(caught, shift):
    def shifted(init, self, experts, *arguments):
        init(self, experts + shift, *arguments)

    caught(StandIns, "__init__", shifted, "the reference", "--exchange-only")


@pytest.mark.parametrize("ids", [[[0, 1]] * 2, [[0, 127]] * 2], ids=["other counts", "same counts"])
def test_rows_go_to_expert_e_plus_127(caught, ids):
    def misrouted(dispatch, self, x, ids, weights, smooth):
        return dispatch(self, x, (ids + 127) % 254, weights)

    options = {
        "config": {"num_local_experts": 254},
        "hidden_states": np.eye(2, 64),
        "topk_ids": ids,
    }
    caught(moecomm.Exchange, "dispatch", misrouted, "the reference", "--exchange-only", **options)


@pytest.mark.mpi
def test_a_fault_in_a_protocol_of_ones_own_is_caught_on_mpi(run, tmp_path):
    (tmp_path / "own.py").write_text(
        "from moecomm._protocols.counter import Counter\n"
        "class Reversed(Counter):\n"
        "    def receive_combine(self, outgoing, weights, shared):\n"
        "        return super().receive_combine(outgoing, weights[:, ::-1], shared)\n"
    )
    done = run(f"--backend mpi --routing uniform --protocol {tmp_path / 'own.py'}:Reversed")
    assert done.status == 1 and done.out.startswith(f"FAILED: {CHECK_ROUND}")
