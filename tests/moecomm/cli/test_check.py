import json
import shlex
import signal
import subprocess
import sys

import pytest

from tests import test_stored
from tests.moecomm.command import BIN, EXAMPLES, spawn
from tests.ranks.mpi_support import heed_signals

FENCE = EXAMPLES / "gallery" / "missing_fence.py"
QUICK = "-n", 2, "--schedules", 8


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def write(source, name="program.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
        return f"{path}:main"

    return write


def test_the_last_line_says_sampled_or_proved(command):
    sampled = command("check", "counter", *QUICK)
    assert (sampled.status, sampled.err) == (0, "")
    assert sampled.out == (
        "No fault in counter on 2 ranks (sampled 8 schedules, which is not a proof)\n"
    )
    proof = command("check", "counter", "-n", 2, "--rounds", 3, "--exhaustive", "--json").json
    assert (proof["ok"], proof["findings"], proof["exhaustive"]) == (True, [], True)


def test_several_jobs_print_what_one_prints(command):
    alone, shared = (command("check", f"{FENCE}:broken", *QUICK, "--jobs", n) for n in (1, 2))
    assert (shared.status, shared.out, shared.err) == (1, alone.out, "")


def test_jobs_that_cannot_work_are_refused(command, write):
    assert "--jobs is 257" in command("check", "counter", "--jobs", 257).refusal()
    assert "leave out --jobs" in command("check", "counter", "--jobs", 2, "--mutate").refusal()
    dying = write("import os\ndef main(rank): os._exit(5)")
    assert "exit status 5" in command("check", dying, "--jobs", 2).refusal()
    stateful = write("runs = []\ndef main(rank): runs.append(1); assert len(runs) < 30", "b.py")
    assert "not deterministic" in command("check", stateful, "--jobs", 2).refusal()


def test_a_proof_that_is_cut_short_says_so(command, write):
    target = write("def main(rank): rank.signal('next', 1).fetch_add(0, 0, 1)")
    assert "not a proof" in command("check", target, "--exhaustive", "--schedules", 2).out


def test_the_replay_command_works_in_a_shell(command, write):
    source = FENCE.read_text() + "\ndef main(rank, rounds): broken(rank)"
    target = write(source, "it's $here/[bold]a b.py")
    found = command("check", target, *QUICK, "--ranks-per-node", 1, "--rounds", 2)
    assert found.status == 1
    assert found.out.startswith("race: rank 0's put ([bold]a b.py:12)")
    finding = found.out.split("\n\n")[0]
    line = finding.splitlines()[-1].removeprefix("  replay: ")
    replayed = spawn("sh", "-c", f"{shlex.quote(str(BIN))}/{line}")
    assert (replayed.status, replayed.out.split("\n\n")[0]) == (1, finding)
    assert "(replayed 1 schedule)" in replayed.out


def test_json_is_alone_on_standard_output(write):
    noisy = "import os\nprint('loading')\ndef main(rank): print('hi'); os.write(1, b'raw'); 1 / 0"
    check = BIN / "moecomm", "check", write(noisy), "-n", 2, "--json"
    found = spawn(*check)
    result = json.loads(found.out)
    [finding] = result["findings"]
    assert (found.status, result["schema_version"], result["ok"]) == (1, 1, False)
    assert (finding["kind"], finding["steps"], result["schedules"]) == ("error", [], 200)
    assert "--replay shows it" in found.err
    replayed = spawn(*check, "--replay", finding["replay"])
    assert json.loads(replayed.out)["findings"] == [finding]
    assert replayed.err.count("hi") == replayed.err.count("raw") == 2


def test_a_target_is_imported_like_a_module(command, write):
    write("SLOTS = 3", "check_sibling.py")
    source = (
        "from __future__ import annotations\n"
        "import dataclasses, check_sibling\n"
        "@dataclasses.dataclass\nclass Shape:\n    slots: int = check_sibling.SLOTS\n"
        "def main(rank): rank.signal('s', Shape().slots).read(2)\n"
        "if __name__ == '__main__': raise SystemExit(9)"
    )
    assert command("check", write(source, "json.py"), *QUICK).status == 0
    assert sys.modules["json"] is json


def test_a_target_may_lie_in_a_package(command, write):
    write("SLOTS = 3", "check_package/__init__.py")
    target = write("from . import SLOTS\ndef main(rank): assert SLOTS == 3", "check_package/a.py")
    assert command("check", target, *QUICK).status == 0


@pytest.mark.parametrize(
    ("body", "flags", "start"),
    [
        ("rank.signal('s', 1).add(9, 0)", (), "error: rank"),
        ("rank.fence(1, 2)", (), "error: rank"),
        ("raise SystemExit(0)", (), "error: rank"),
        ("while True: rank.sync()", ("--max-steps", 50), "deadlock: "),
    ],
)
def test_a_program_that_goes_wrong_is_a_finding(command, write, body, flags, start):
    done = command("check", write(f"def main(rank):\n    {body}"), *QUICK, *flags)
    assert (done.status, done.out[: len(start)]) == (1, start)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def other(rank): pass", "has no 'main': use one of other"),
        ("def main(rank:", "does not import: SyntaxError"),
        ("\nimport no_such_module", "ModuleNotFoundError at line 2"),
        ("print('hi'); raise ValueError('two\\nlines')", "ValueError at line 1: two;"),
        ("import sys; sys.exit(0)", "it exits at line 1"),
        ("main = 3", "is of type int"),
        ("class main: pass", "is a class"),
        ("def main(): pass", "wrong signature"),
        ("def main(rank, size): pass", "'size'"),
        ("def main(rank): yield", "would run nothing"),
        ("async def main(rank): pass", "would run nothing"),
        ("async def main(rank): yield", "would run nothing"),
    ],
)
def test_a_bad_file_gets_one_line(command, write, source, message):
    assert message in command("check", write(source)).refusal()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["countre"], "a built-in protocol (counter"),
        (["missing.py:main"], "there is no such file"),
        ([FENCE], "missing_fence.py:main"),
        ([f"{FENCE}:fixed", "--rounds", 2], "def fixed(rank, rounds)"),
        (["counter", "--replay", ""], "is not a replay token"),
        (["counter", "--schedules", 0], "at least 1"),
        (["counter", "-n", 10**6], "at most 1024"),
        (["counter", "--trace", "no/such/folder.json"], "there is no folder"),
    ],
)
def test_bad_arguments_get_one_line(command, arguments, message):
    assert message in command("check", *arguments).refusal()


def test_a_foreign_token_gets_one_line_and_spares_the_trace(command, tmp_path):
    [finding] = json.loads(command("check", f"{FENCE}:broken", *QUICK, "--json").out)["findings"]
    trace = tmp_path / "trace.json"
    trace.write_text("old")
    done = command("check", "counter", "-n", 2, "--replay", finding["replay"], "--trace", trace)
    assert "another program" in done.refusal()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_check_and_run_write_traces(command, run_tiny, tmp_path):
    checked, ran = tmp_path / "check.json", tmp_path / "run.json"
    assert command("check", f"{FENCE}:broken", *QUICK, "--trace", checked).status == 1
    assert run_tiny("-n", 2, "--tokens", 2, "--trace", ran).status == 0
    assert "ready" in json.dumps(json.loads(checked.read_text())["traceEvents"])
    assert "dispatch" in json.dumps(json.loads(ran.read_text())["traceEvents"])
    assert "give only one" in run_tiny("--quant", "none,int8", "--trace", ran).refusal()


@pytest.mark.mpi
def test_under_a_launcher_the_work_is_done_once(tiny_model, tmp_path):
    launch = BIN / "mpiexec", "-n", 2, BIN / "moecomm"
    done = spawn(*launch, "check", f"{FENCE}:broken", "--schedules", 8, "--json")
    assert (done.status, json.loads(done.out)["ranks"]) == (1, 4)
    trace = tmp_path / "trace.json"
    assert spawn(*launch, "run", "--model", tiny_model, "--trace", trace).status == 0
    assert json.loads(trace.read_text())["traceEvents"]


@pytest.mark.parametrize("caught", ["ValueError", "BaseException"])
def test_ctrl_c_ends_even_a_program_that_catches_it(write, caught):
    target = write(
        "import sys, time\ndef main(rank):\n    while True:\n"
        "        try: print('in', file=sys.stderr, flush=True); time.sleep(100)\n"
        f"        except {caught}: pass"
    )
    with subprocess.Popen(
        [BIN / "moecomm", "check", target],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=heed_signals,
    ) as process:
        try:
            assert process.stderr.readline() == "in\n"
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
            assert process.stderr.read().endswith("error: interrupted\n")
        finally:
            process.kill()


def test_a_proof_says_what_it_covers_and_a_search_why_it_stopped(command, tmp_path):
    proved = command("check", "counter", "-n", 2, "--rounds", 3, "--exhaustive").out
    assert "(proved for every behaviour, in 1 schedule, for 2 ranks and these arguments" in proved
    assert "this memory model). The arguments are 3 rounds of a small fixed routing." in proved
    (tmp_path / "claim.py").write_text("def main(rank): rank.signal('s', 1).fetch_add(0, 0, 1)")
    bounded = "check", f"{tmp_path / 'claim.py'}:main", "--exhaustive", "--schedules", 2
    assert "cut short because it reached the bound on schedules, 2" in command(*bounded).out
    assert "bound on schedules" in command(*bounded, "--json").json["cut_short"]


def test_a_trace_cannot_replace_the_target(command, tmp_path):
    (file := tmp_path / "ring.py").write_text("def main(rank): pass")
    assert "same file" in command("check", f"{file}:main", "--trace", file).refusal()
    assert file.read_text() == "def main(rank): pass"


def test_a_program_that_is_not_deterministic_gets_no_token(command, tmp_path):
    (tmp_path / "drift.py").write_text(
        "from itertools import count\nruns = count(1)\n"
        "def main(rank): rank.signal('s', 1).wait(0, '==', next(runs))"
    )
    done = command("check", f"{tmp_path / 'drift.py'}:main", "-n", 1, "--schedules", 1)
    assert done.status == 1 and "not deterministic" in done.out and "--replay" not in done.out


def test_a_fault_in_a_run_prints_no_token_that_nothing_takes(run_tiny):
    done = run_tiny("-n", 2, "--tokens", 2, "--protocol", f"{test_stored.__file__}:Unfenced")
    replays = {line for line in done.err.splitlines() if line.startswith("  replay")}
    assert (done.status, replays) == (1, {"  replay: run this command again, with the same --seed"})
