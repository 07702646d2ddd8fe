import json
import sys

import pytest

from tests.moecomm.command import EXAMPLES

QUICK = "-n", 2, "--schedules", 4, "--mutate"
RING = """\
def main(rank, rounds=1):
    box, ready = rank.window("box", 1, "int32", fill=0), rank.signal("ready", 1)
    box.put(1 - rank.id, 0, 7)
    rank.fence()
    ready.add(1 - rank.id, 0)
    ready.wait(0, "==", 1)
    print(box.read(0))
    if rounds > 1:
        rank.sync()
"""


@pytest.fixture
def ring(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    path = tmp_path / "[bold]ring.py"
    path.write_text(RING)
    return path


def test_the_terminal_gives_each_verdict_and_its_reason(command, ring):
    done = command("check", f"{ring}:main", *QUICK, "--rounds", 2, "--exhaustive")
    clean, fence, wait, sync, summary = done.out.split("\n\n")
    assert done.status == 0 and clean.startswith("No fault in ")
    assert fence.startswith("needed: fence at [bold]ring.py:4\n  without it: race: ")
    assert wait.startswith("needed: wait at [bold]ring.py:6\n  without it: race: ")
    assert sync.startswith("no difference: sync at [bold]ring.py:9\n  proved for every behaviour")
    assert summary.startswith("Needed: 2 of 3") and "replay" not in done.out


def test_json_has_the_keys_of_a_check_and_the_omissions(command, ring):
    flags = f"{ring}:main", "--rounds", 2, "--json"
    result = command("check", *flags, *QUICK).json
    fence, _, sync = result.pop("omissions")
    assert result == command("check", *flags, *QUICK[:-1]).json | {"not_compared": []}
    assert result["schema_version"] == 1
    assert (fence["finding"]["kind"], fence["finding"]["replay_command"]) == ("race", None)
    assert sync == {
        "kind": "sync",
        "lines": [{"file": str(ring), "line": 9}],
        "pipes": [],
        "needed": False,
        "finding": None,
        "reason": "sampled 4 schedules, which is not a proof",
        "proved": False,
        "schedules": 4,
        "parts": [],
    }


def test_a_faulty_program_exits_with_its_findings(command, ring):
    ring.write_text(RING.replace("rank.fence()", "pass"))
    done = command("check", f"{ring}:main", *QUICK)
    assert done.status == 1 and "Nothing was left out" in done.out
    assert done.out.startswith(command("check", f"{ring}:main", *QUICK[:-1]).out)
    result = json.loads(command("check", f"{ring}:main", *QUICK, "--json").out)
    assert (result["ok"], len(result["findings"]), result["omissions"]) == (False, 1, [])


@pytest.mark.parametrize(
    ("target", "file"),
    [
        ("counter", EXAMPLES.parent / "moecomm" / "_protocols" / "counter.py"),
        (f"{EXAMPLES / 'pull_protocol.py'}:Pull", EXAMPLES / "pull_protocol.py"),
    ],
    ids=["built-in", "class"],
)
def test_a_protocol_is_mutated_at_its_own_lines(command, ring, target, file):
    calls = ".fence(", ".quiet(", ".wait(", ".barrier(", ".sync("
    lines = enumerate(file.read_text().splitlines(), 1)
    expected = [number for number, line in lines if any(call in line for call in calls)]
    omissions = command("check", target, *QUICK, "--json").json["omissions"]
    assert [each["lines"] for each in omissions] == [
        [{"file": str(file), "line": number}] for number in expected
    ]
    assert any(each["needed"] for each in omissions)


def test_json_gives_the_halves_of_a_flag_pair(command, ring):
    target = f"{EXAMPLES / 'kernels' / 'combine.py'}:main"
    result = command("check", target, "-n", 1, "--schedules", 1, "--mutate", "--json").json
    pair = result["omissions"][0]
    assert (pair["kind"], pair["pipes"]) == ("flag pair", ["MTE3", "MTE2"])
    assert [(half["kind"], half["lines"], half["needed"]) for half in pair["parts"]] == [
        ("set_flag", pair["lines"][:1], True),
        ("wait_flag", pair["lines"][1:], True),
    ]


@pytest.mark.parametrize("flag", ["--replay", "--trace"])
def test_one_schedule_cannot_be_mutated(command, tmp_path, flag):
    refusal = command("check", "counter", "--mutate", flag, tmp_path / "it").refusal()
    assert f"leave out {flag}" in refusal and not (tmp_path / "it").exists()
