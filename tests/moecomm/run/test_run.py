"""`moecomm run`, from flags to report."""

import os
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import moecomm
from moecomm._protocols.counter import Counter
from tests.marks import BACKENDS
from tests.moecomm.command import BIN, spawn
from tests.moecomm.files_support import save_checkpoint, tensor_name

STATES = np.random.default_rng(0).standard_normal((7, 64)).astype(np.float32)


@pytest.mark.mpi
def test_with_no_arguments():
    done = spawn(BIN / "moecomm", "run", env=os.environ | {"NO_COLOR": "1"})
    lines = done.out.splitlines()
    assert done.status == 0
    assert lines[0].startswith("Verified: 256 tokens")
    assert "4 MPI ranks on 1 node, bfloat16, quant int8" in done.out
    assert len(lines) <= 24 and max(map(len, lines)) <= 80 and "\x1b" not in done.out


@pytest.mark.mpi
def test_under_the_users_launcher(tiny_model, tmp_path):
    command = BIN / "mpiexec", "-n", 3, BIN / "moecomm", "run", "--model", tiny_model
    run = spawn(*command, "--json", "--report", tmp_path / "report.html").json
    assert (run["verified"], run["ranks"], run["nodes"], run["backend"]) == (True, 3, 1, "mpi")
    assert "mpiexec -n 3" in (tmp_path / "report.html").read_text()
    assert "-n is 2, but the launcher started 3 ranks" in spawn(*command, "-n", 2).refusal()


@pytest.mark.mpi
def test_output_bits_depend_on_neither_ranks_nor_backend(run_tiny, tmp_path):
    np.savez(tmp_path / "in.npz", hidden_states=STATES)
    outputs = set()
    for backend, size in [("sim", 1), ("sim", 3), ("sim", 8), ("mpi", 1), ("mpi", 4)]:
        files = "--input", tmp_path / "in.npz", "--output", tmp_path / "out.safetensors"
        assert run_tiny("-n", size, "--backend", backend, "--rounds", 3, *files).status == 0
        outputs.add(load_file(tmp_path / "out.safetensors")["output"].tobytes())
    assert [len(output) for output in outputs] == [7 * 64 * 2]


@pytest.mark.parametrize(("quant", "row_bytes"), [("none", 128), ("int8", 68), ("int4", 36)])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_traffic_is_rows_origins_and_counts(run_tiny, quant, row_bytes, dtype):
    run = run_tiny("-n", 3, "--tokens", 5, "--quant", quant, "--dtype", dtype, "--json").json
    pairs, count_bytes = 3 * 5 * 2, 3 * 3 * 2 * 4
    assert run["verified"]
    assert run["dispatch"]["bytes"] == pairs * (row_bytes + 4) + count_bytes
    assert run["combine"]["bytes"] == pairs * 128
    assert sum(run["rank_load"]["rows"]) == sum(run["expert_load"]["rows"]) == pairs


@pytest.mark.parametrize(("bad_round", "message"), [(0, "1 of 8 tokens"), (2, "round 3 differs")])
def test_a_corrupted_row_fails_verification(run_tiny, monkeypatch, tmp_path, bad_round, message):
    send = Counter.send_combine

    def corrupting(self, y, incoming):
        if (self.rank.id, self.round) == (1, bad_round):
            y[0, 5] += 1
        send(self, y, incoming)

    monkeypatch.setattr(Counter, "send_combine", corrupting)
    (tmp_path / "out.npz").write_text("earlier")
    done = run_tiny("-n", 2, "--tokens", 4, "--rounds", 3, "--output", tmp_path / "out.npz")
    assert done.status == 1
    assert done.out.startswith(f"FAILED: {message}")
    assert (tmp_path / "out.npz").read_text() == "earlier"


@pytest.mark.parametrize("size", [1, 8, 16, 40])
def test_report_fits_one_screen(run_tiny, size):
    lines = run_tiny("-n", size, "--tokens", 2, "--ranks-per-node", 4).out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines[2:])) <= 80  # the second line holds the model's path


def test_no_tokens_at_all(run_tiny):
    assert run_tiny("--tokens", 0).out.startswith("Verified: 0 tokens")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-n", "0"], "-n/--ranks is 0, but it must be a whole number, at least 1"),
        (["--quant", "int7"], "quant is 'int7', which is not known: use one of none, int8"),
        (["-n", "99999999999"], "at most 1024 ranks"),
        (["--dtype", "f8,,"], "use bfloat16 or float16"),
        (["--layer", "3"], "layer 3 is out of range"),
        (["--input", "absent.npz"], "absent.npz"),
        (["--output", "no/folder/out.npz"], "there is no folder"),
        (["--frobnicate"], "unrecognized arguments: --frobnicate"),
    ],
)
def test_bad_flags(run_tiny, arguments, message):
    assert message in run_tiny(*arguments).refusal()


@pytest.mark.parametrize("backend", BACKENDS)
def test_nan_router_row_names_rank_and_token(run_tiny, tmp_path, backend):
    tensors = save_checkpoint(tmp_path)
    tensors[tensor_name(0, "router.layer")][:] = np.nan
    save_file(tensors, tmp_path / "model.safetensors")
    done = run_tiny("-n", 2, "--backend", backend, "--model", tmp_path)
    assert "rank 0: token 0 has router scores that are NaN" in done.refusal()


@pytest.mark.parametrize("routing", [{}, {"topk_ids": [[0, 1]] * 7}])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "has NaN in hidden_states"), (1e5, "too large for float16")]
)
def test_a_token_that_is_not_finite(run_tiny, tmp_path, routing, value, message):
    states = STATES.copy()
    states[5, 3] = value
    np.savez(tmp_path / "in.npz", hidden_states=states, **routing)
    line = run_tiny("-n", 2, "--dtype", "fp16", "--input", tmp_path / "in.npz").refusal()
    assert "rank 1's token 1" in line and message in line


def test_an_expert_named_twice_names_rank_and_token(run_tiny, tmp_path):
    ids = [[0, 1]] * 6 + [[2, 2]]
    np.savez(tmp_path / "in.npz", hidden_states=STATES, topk_ids=ids)
    line = run_tiny("-n", 2, "--input", tmp_path / "in.npz").refusal()
    assert "token 6 names expert 2 twice" in line and "rank 1's token 2" in line


@pytest.mark.mpi
def test_windows_too_large_for_this_machine(command):
    line = command("run", "--tokens", 50_000_000).refusal()
    assert "bytes" in line and "free" in line


@pytest.mark.parametrize("name", ["quant", "ranks"])
def test_a_users_file_that_hides_our_package(tmp_path, name):
    (tmp_path / f"{name}.py").write_text("raise SystemExit('it was run')")
    line = spawn(sys.executable, "-m", "moecomm", "run", cwd=tmp_path).refusal()
    assert f"{name}.py hides moecomm's own package" in line
    assert "hides moecomm's own" in spawn(sys.executable, "-c", "import moecomm", cwd=tmp_path).err


def test_a_closed_pipe_is_not_a_failed_verification(tiny_model):
    script = '"$0" run --backend sim --model "$1" | true; exit ${PIPESTATUS[0]}'
    done = spawn("bash", "-c", script, BIN / "moecomm", tiny_model)
    assert (done.status, done.err) == (141, "")


def test_version():
    assert spawn(BIN / "moecomm", "--version").out == f"moecomm {moecomm.__version__}\n"


@pytest.mark.mpi
def test_doctor(command):
    doctor = command("doctor", "--json").json
    assert doctor["ok"]
    assert any("MPI" in check["detail"] for check in doctor["checks"])
