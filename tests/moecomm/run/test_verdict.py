"""What the verdict says, and when it is withheld."""

import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

import moecomm
import ranks
from moecomm._model.loading import load_model
from moecomm._transport.formats import FORMATS
from tests.moecomm.command import TINY_CONFIG
from tests.moecomm.files_support import save_checkpoint, tensor_name

STATES = np.random.default_rng(0).standard_normal((8, 64)).astype(np.float32)


@pytest.fixture
def run_on(run_tiny, tmp_path):
    def run_on(states, *flags, **arrays):
        np.savez(tmp_path / "in.npz", hidden_states=states, **arrays)
        files = "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz"
        return run_tiny("-n", 2, *files, *flags)

    return run_on


def first_line(done):
    return done.out.splitlines()[0]


@pytest.mark.parametrize("quant", ["none", "int8", "fp8", "mxfp4"])
@pytest.mark.parametrize(("large", "told"), [(slice(None), "8 of 8"), (5, "1 of 8")])
def test_an_overflow_is_not_verified(run_on, tmp_path, quant, large, told):
    states = STATES.copy()
    states[large] *= 3000
    done = run_on(states, "--dtype", "float16", "--quant", quant)
    assert done.status == 1 and not (tmp_path / "out.npz").exists()
    assert first_line(done).startswith(f"FAILED: {told} tokens have NaN or inf in their output")
    assert "overflow float16, so use --dtype bfloat16" in first_line(done)
    assert run_on(states, "--dtype", "bfloat16", "--quant", quant).status == 0


def test_an_overflow_in_combines_sum(run_on):
    routing = {"topk_ids": [[0, 1]] * 8, "topk_weights": np.full((8, 2), 1e5)}
    done = run_on(STATES, "--dtype", "float16", "--exchange-only", "--json", **routing)
    run = json.loads(done.out)
    assert (done.status, run["verified"]) == (1, False) and "--dtype bfloat16" in run["mismatch"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("value", [np.nan, 1e30])
def test_bfloat16_is_not_advised_where_it_cannot_help(run_tiny, tmp_path, dtype, value):
    tensors = save_checkpoint(tmp_path)
    tensors[tensor_name(0, "input_linear")][1] = value
    save_file(tensors, tmp_path / "model.safetensors")
    done = run_tiny("--model", tmp_path, "--dtype", dtype)
    assert done.status == 1
    assert "check the weights" in first_line(done) and "--dtype" not in first_line(done)


def test_padding_may_hold_nan_unless_a_shared_expert_reads_it(run_on, tiny_model):
    states, ids = STATES.copy(), [[-1, -1]] + [[0, 1]] * 7
    states[0] = np.nan
    assert run_on(states, topk_ids=ids).status == 0
    shared = {"model_type": "deepseek_v2", "n_shared_experts": 1}
    tiny_model.write_text(json.dumps(TINY_CONFIG | shared))
    assert "token 0 of rank 0: its input is not finite" in first_line(run_on(states, topk_ids=ids))


def test_an_honest_gross_error_is_told_and_is_no_failure(run_on):
    # The products underflow float16, so every output is 0.
    flags = "--dtype", "float16", "--quant", "none"
    line = first_line(run_on(STATES * 1e-5, *flags))
    assert line.startswith("Verified") and line.endswith("routing: its relative error is 1")
    assert run_on(STATES * 1e-5, *flags, "--json").json["gross_error"] == 1


def test_what_is_gross_depends_on_the_format(run_tiny, run_on):
    # The products are subnormal in float16, and keep only a few bits.
    run = run_on(STATES * 7e-4, "--dtype", "float16", "--quant", "none", "--json").json
    assert 0.05 < run["gross_error"] < 0.2
    runs = run_tiny("--quant", ",".join(FORMATS), "--json").json["runs"]
    assert [run["gross_error"] for run in runs] == [None] * len(FORMATS)


def test_a_gross_error_against_the_input_file_is_told(run_on, run_tiny, tmp_path):
    run_on(STATES, "--quant", "none")
    own = np.load(tmp_path / "out.npz")["output"]
    assert "input file" not in first_line(run_on(STATES, "--quant", "none", output=own * 1.01))
    done = run_on(STATES, "--quant", "none", output=-own)
    assert done.status == 0 and first_line(done).startswith("Verified")
    assert "far from the one in the input file: its relative error is 2," in first_line(done)
    assert "--layer" in first_line(done) and "so the error is that of" not in done.out
    both = run_tiny("--input", tmp_path / "in.npz", "--quant", "none,int8")
    assert "far from the one in the input file" in both.out


def test_tokens_that_the_format_reroutes_make_no_gross_error(run_tiny, tiny_model):
    tiny_model.write_text(
        json.dumps(TINY_CONFIG | {"num_local_experts": 64, "num_experts_per_tok": 1})
    )
    run = run_tiny("--norm", "--quant", "mxfp4", "--json").json
    assert run["relative_error"]["float32"] > 0.5 and run["gross_error"] is None


def test_the_verdict_names_what_ran_and_the_weights(run_tiny, tmp_path):
    def what_ran(*flags):
        line = first_line(run_tiny("--tokens", 1, *flags))
        return line.removeprefix("Verified: 4 tokens through ").partition(" equal the")[0]

    assert what_ran() == "seeded experts"
    assert what_ran("--exchange-only") == "the exchange alone (seeded weights)"
    save_checkpoint(tmp_path)
    stored = "--model", tmp_path, "--layer", 1
    assert what_ran(*stored) == "the experts of checkpoint layer 1"
    assert what_ran(*stored, "--exchange-only") == "the exchange alone (checkpoint layer 1)"


def test_a_checkpoint_with_a_scale_for_each_group_is_not_said_to_have_run(run_tiny, tmp_path):
    tensors = save_checkpoint(tmp_path)
    for name in [name for name in tensors if "linear" in name]:
        tensors[f"{name}_scale"] = np.ones((*tensors[name].shape[:2], 2), np.float32)
        tensors[name] = tensors[name].astype(np.int8)
    save_file(tensors, tmp_path / "model.safetensors")
    alone = first_line(run_tiny("--model", tmp_path))
    assert alone.startswith("Verified: 256 tokens through the exchange alone (seeded weights)")
    assert "No expert ran, since the experts are not supported" in alone
    assert "weight_scale" in alone
    assert alone in run_tiny("--model", tmp_path, "--quant", "none,int8").out.splitlines()


def test_a_table_names_the_runs_of_each_verdict(run_tiny):
    lines = run_tiny("-n", "1,2", "--tokens", 1, "--quant", "none,int8").out.splitlines()
    assert lines[-2].startswith("1 none, 1 int8 Verified: 1 token through seeded experts equals")
    assert lines[-1].startswith("2 none, 2 int8 Verified: 2 tokens")


def test_a_run_of_nothing_says_so(run_tiny, run_on):
    assert first_line(run_tiny("--tokens", 0)).endswith("so nothing was compared")
    assert first_line(run_on(STATES, topk_ids=[[-1, -1]] * 8)).endswith("no row was exchanged")


def test_the_error_says_what_was_quantised(run_tiny, capsys):
    for formats in ("int8", "none,fp8"):
        assert "use --expert-quant none" in run_tiny("--quant", formats).out
        assert "the wire format alone" in run_tiny("--quant", formats, "--exchange-only").out
    with pytest.raises(SystemExit):
        run_tiny("--help")
    assert "also of the experts' weights" in " ".join(capsys.readouterr().out.split())


def test_later_rounds_change_neither_the_output_nor_a_rounds_figures(run_on, tmp_path):
    found = []
    for rounds in (1, 2, 10):
        run = run_on(STATES, "--rounds", rounds, "--json").json
        output = np.load(tmp_path / "out.npz")["output"].tobytes()
        found.append([output, run["dispatch"], run["combine"], run["rank_load"]])
    assert found[0] == found[1] == found[2]


def test_an_unknown_router_and_the_models_notes_are_told(
    run_tiny, command, tiny_model, monkeypatch
):
    model = replace(load_model(str(tiny_model)), unknown_routing="a hash", notes=("an odd key",))
    monkeypatch.setattr("moecomm._scenario.scenario.load_model", lambda source: model)
    planned = command("plan", "--model", tiny_model, "--routing", "model", "-n", 2, "--balance")
    for done in (run_tiny(), run_tiny("--norm", "--quant", "mxfp8,mxfp4"), planned):
        assert done.status == 0 and "Note: an odd key" in done.out
        assert "uniform routing, since the router is not supported: a hash" in done.out


def routing_of_the_layer(model, x, residual, quant):
    """What the public `Layer` chooses on one rank."""
    sizes = {"num_experts": model.num_experts, "hidden": model.hidden, "top_k": model.top_k}
    spec = moecomm.ExchangeSpec(max_tokens=len(x), quant=quant, **sizes)
    weights, norm = moecomm.SeededWeights(model), residual is not None
    x, residual = x.astype(spec.dtype), residual.astype(spec.dtype) if norm else None

    def program(rank):
        layer = moecomm.Layer(rank, spec, model=model, weights=weights, norm=norm)
        return layer(x, residual=residual).expert_ids

    return ranks.run(program, 1)[0]


@pytest.mark.parametrize("norm", [True, False])
def test_the_balancer_sees_the_routing_that_runs(run_tiny, tiny_model, tmp_path, norm):
    x, residual = np.random.default_rng(1).standard_normal((2, 400, 64))
    arrays = {"hidden_states": x, "residual": 3 * residual}
    if not norm:  # alike in bfloat16, but not as stored
        matrix = moecomm.SeededWeights(load_model(str(tiny_model))).router().astype(float)
        arrays = {"hidden_states": np.linalg.svd(matrix)[2][-1] + x * 1e-5}
    np.savez(tmp_path / "in.npz", **arrays)
    flags = "-n", 3, "--input", tmp_path / "in.npz", "--balance", "--quant", "mxfp8,mxfp4"
    model = load_model(str(tiny_model))
    for run in run_tiny(*flags, *(["--norm"] if norm else []), "--json").json["runs"]:
        x, residual = arrays["hidden_states"], arrays.get("residual")
        held_out = routing_of_the_layer(model, x, residual, run["quant"])[200:]
        loads = np.bincount(held_out.ravel() // 2, minlength=3)
        assert run["balance"]["before"] == loads.max() / loads.mean()


def test_formats_that_route_apart_cannot_save_one_placement(run_tiny, tiny_model, tmp_path):
    tiny_model.write_text(json.dumps(TINY_CONFIG | {"num_local_experts": 32}))
    flags = "--norm", "--balance", "--quant", "mxfp8,mxfp4", "--save-placement", tmp_path / "map"
    assert "give --quant one value" in run_tiny(*flags).refusal()


@pytest.mark.parametrize("epsilon", [np.nan, -1.0, np.inf])
def test_a_layer_refuses_a_bad_epsilon(tiny_model, epsilon):
    model = replace(load_model(str(tiny_model)), norm_epsilon=epsilon)
    with pytest.raises(ranks.ProtocolError, match=r"norm_epsilon is .* must be finite and 0"):
        routing_of_the_layer(model, STATES, STATES, "mxfp8")
