"""Each flag of `run` and `plan` is a keyword, with the same default, result and refusal."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import moecomm
import ranks
from moecomm._cli.parser import build_parser
from moecomm._workload.expert_map import write_expert_map
from tests.moecomm.api.support import SMALL, actions_of, as_flags, untimed
from tests.moecomm.command import TINY_CONFIG

EVERY_FLAG = [(name, keyword) for name in ("run", "plan") for keyword in actions_of(name)]

# For each flag, a value that changes the result or writes a file. The flags that it needs follow.
CASES = {
    "ranks": {"ranks": 3},
    "quant": {"quant": "fp8"},
    "expert_quant": {"expert_quant": "none"},
    "combine_quant": {"combine_quant": "int8"},
    "micro_batches": {"micro_batches": 2},
    "shared_ranks": {"shared_ranks": 1, "model": "../shared.json"},
    "smooth": {"smooth": True},
    "norm_beta": {"norm_beta": 0.5, "norm": True, "quant": "mxfp8"},
    "norm_scale_alg": {"norm_scale_alg": "cublas", "norm": True, "quant": "mxfp8"},
    "norm_rounding": {"norm_rounding": "floor", "norm": True, "quant": "mxfp4"},
    "protocol": {"protocol": "flags"},
    "model": {"model": "../wider.json"},
    "layer": {"layer": 2, "routing": "../layers.npy"},
    "tokens": {"tokens": 7},
    "dtype": {"dtype": "float16"},
    "routing": {"routing": "skew:2"},
    "group_limit": {"group_limit": False, "routing": "uniform", "model": "../groups.json"},
    "load": {"load": "../counts.npy"},
    "seed": {"seed": 5},
    "ranks_per_node": {"ranks_per_node": 1},
    "placement": {"placement": "../map.json"},
    "balance": {"balance": True},
    "balancer": {"balancer": "node", "ranks_per_node": 1, "model": "../groups.json"},
    "spare": {"spare": 2},
    "save_placement": {"save_placement": "saved.json", "balance": True},
    "report": {"report": "report.html"},
    "backend": {"backend": "mpi"},
    "rounds": {"rounds": 2},
    "input": {"input": "../tokens.npz", "tokens": None},
    "norm": {"norm": True, "quant": "mxfp8"},
    "rounding": {"rounding": "rint"},
    "exchange_only": {"exchange_only": True},
    "output": {"output": "output.safetensors"},
    "trace": {"trace": "trace.json"},
    "topology": {"topology": "ascend-a3"},
    "library": {"library": "deepep-normal"},
    "flops_efficiency": {"flops_efficiency": 0.001},
    "memory_efficiency": {"memory_efficiency": 0.5},
    "attention_us": {"attention_us": 12.5},
    "timeline": {"timeline": True},
    "csv": {"csv": "plan.csv"},
}
# For each flag, a value that is refused. A switch has none, so it gets what it cannot go with.
REFUSED = {
    "ranks": {"ranks": 0},
    "quant": {"quant": "int3"},
    "expert_quant": {"expert_quant": "int3"},
    "combine_quant": {"combine_quant": "fp8"},
    "micro_batches": {"micro_batches": 3},
    "shared_ranks": {"shared_ranks": 1},
    "smooth": {"smooth": True, "quant": "fp8"},
    "norm_beta": {"norm_beta": "../layers.npy", "norm": True, "quant": "mxfp8"},
    "norm_scale_alg": {"norm_scale_alg": "cublas", "norm": True, "quant": "mxfp4"},
    "norm_rounding": {"norm_rounding": "floor"},
    "protocol": {"protocol": "missing.py:Pull"},
    "model": {"model": "granite"},
    "layer": {"layer": 3},
    "tokens": {"tokens": -1},
    "dtype": {"dtype": "float32"},
    "routing": {"routing": "skew:9"},
    "group_limit": {"group_limit": False, "routing": "skew:9"},
    "load": {"load": "../layers.npy"},
    "seed": {"seed": "lucky"},
    "ranks_per_node": {"ranks_per_node": 0},
    "placement": {"placement": "../map.json", "ranks": 3},
    "balance": {"balance": True, "ranks": 4},
    "balancer": {"balancer": "rack"},
    "spare": {"spare": 1},
    "save_placement": {"save_placement": "missing/saved.json"},
    "report": {"report": "missing/report.html"},
    "backend": {"backend": "npu"},
    "rounds": {"rounds": 0},
    "input": {"input": "../layers.npy", "tokens": None},
    "norm": {"norm": True, "quant": "int8"},
    "rounding": {"rounding": "floor"},
    "exchange_only": {"exchange_only": False, "model": "../gelu.json"},
    "output": {"output": "output.txt"},
    "trace": {"trace": "report.html"},
    "topology": {"topology": "../wider.json"},
    "library": {"library": "nccl"},
    "flops_efficiency": {"flops_efficiency": 60},
    "memory_efficiency": {"memory_efficiency": "80%"},
    "attention_us": {"attention_us": -0.5},
    "timeline": {"timeline": True, "ranks": 513},
    "csv": {"csv": "../config.json"},
}
EVERY_FILE = {
    "run": {"output": "output.npz", "trace": "trace.json"},
    "plan": {"csv": "plan.csv"},
}
NOT_REPEATABLE = ("report.html", "trace.json")  # they hold the command line, or measured times


@pytest.fixture
def enter(tmp_path, tiny_model, monkeypatch):
    """Writes the cases' inputs. `enter(name)` changes to a new, empty folder below them."""
    rng = np.random.default_rng(0)
    (tmp_path / "wider.json").write_text(json.dumps(TINY_CONFIG | {"hidden_size": 96}))
    (tmp_path / "gelu.json").write_text(json.dumps(TINY_CONFIG | {"hidden_act": "gelu"}))
    shared = TINY_CONFIG | {"model_type": "deepseek_v2", "n_shared_experts": 1}
    (tmp_path / "shared.json").write_text(json.dumps(shared))
    groups = TINY_CONFIG | {"model_type": "deepseek_v3", "n_group": 2, "topk_group": 1}
    (tmp_path / "groups.json").write_text(json.dumps(groups))
    np.save(tmp_path / "counts.npy", rng.integers(1, 9, (3, 6)))
    np.save(tmp_path / "layers.npy", rng.random((8, 3, 6)).argsort()[..., :2])
    np.savez(tmp_path / "tokens.npz", hidden_states=rng.standard_normal((5, 64), np.float32))
    write_expert_map(tmp_path / "map.json", [[[5, 3, 1], [4, 2, 0]]])

    def enter(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)

    return enter


def small(name):
    return {"model": "../config.json", **SMALL[name]}


def files_here():
    return {
        path.name: path.stat().st_size > 0 if path.name in NOT_REPEATABLE else path.read_bytes()
        for path in Path().iterdir()
    }


@pytest.mark.parametrize(
    ("name", "keyword"),
    [
        pytest.param(*flag, marks=[pytest.mark.mpi] if "backend" in flag else [])
        for flag in EVERY_FLAG
    ],
)
def test_the_call_and_the_command_agree(command, enter, name, keyword):
    function, case = getattr(moecomm, name), CASES[keyword]
    keywords = small(name) | case
    enter("command")
    expected = untimed(command(name, *as_flags(keywords), "--json").json), files_here()
    enter("call")
    assert (untimed(function(**keywords).to_json()), files_here()) == expected

    # Both would also agree if both ignored the flag.
    enter("without")
    without = small(name) | {key: value for key, value in case.items() if key != keyword}
    assert (untimed(function(**without).to_json()), files_here()) != expected


@pytest.mark.parametrize(("name", "keyword"), EVERY_FLAG)
def test_a_refusal_is_the_commands_and_comes_before_any_work(command, enter, name, keyword):
    files = {"report": "report.html", "save_placement": "saved.json", **EVERY_FILE[name]}
    keywords = small(name) | files | {"balance": True} | REFUSED[keyword]
    enter("here")
    started = []
    with pytest.raises(moecomm.InputError) as raised:
        getattr(moecomm, name)(**keywords, progress=lambda: started.append(True))
    assert command(name, *as_flags(keywords)).refusal() == f"error: {raised.value}"
    assert (started, files_here()) == ([], {})


@pytest.mark.parametrize("name", ["run", "plan"])
def test_the_keywords_are_the_flags_with_their_defaults(name):
    flags = {}
    for keyword, action in actions_of(name).items():
        assert f"--{keyword.replace('_', '-')}" in action.option_strings
        [flags[keyword]] = action.default if isinstance(action.default, list) else [action.default]
    parameters = inspect.signature(getattr(moecomm, name)).parameters.values()
    assert {each.name: each.default for each in parameters} == flags | {"progress": None}
    assert {each.kind for each in parameters} == {inspect.Parameter.KEYWORD_ONLY}


def test_a_plan_with_no_keywords_is_the_plan_with_no_flags(command):
    assert moecomm.plan().to_json() == command("plan", "--json").json


def test_the_check_command_has_the_defaults_of_ranks_check(command):
    """`--help` states them itself, since importing `ranks.check` would make it slow."""
    defaults = {k: v.default for k, v in inspect.signature(ranks.check).parameters.items()}
    options, actions = build_parser().parse_args(["check", "counter"]), actions_of("check")
    for name in ("seed", "exhaustive", "ranks_per_node", "trace"):
        assert getattr(options, name) == defaults[name]
    for name in ("seed", "schedules", "max_steps"):
        assert f"(default: {defaults[name]})" in actions[name].help
    checked = command("check", "counter", "-n", 1, "--rounds", 1, "--json").json
    assert checked["schedules"] == defaults["schedules"]
