"""`moecomm plan`, as a user meets it."""

import csv
import io
import json
import os
import re
import sys
from functools import partial
from itertools import chain

import pytest

from tests.moecomm.command import BIN, TINY_CONFIG, spawn

MIB = 1 << 20
DEEPSEEK = ("--model", "deepseek-v3", "--tokens", 128)


@pytest.fixture
def plan(command):
    return partial(command, "plan")


@pytest.mark.parametrize("quant", ["none", "int8"])
def test_published_window_sizes(plan, quant):
    qwen = plan("--model", "qwen3-30b", "--tokens", 512, "-n", 2, "--quant", quant, "--json").json
    assert (qwen["window_bytes"], qwen["hccl_buffsize_mib"]) == (608 * MIB, 609)
    deepseek = plan(*DEEPSEEK, "-n", 16, "--quant", quant, "--json").json
    assert (deepseek["window_bytes"], deepseek["warnings"]) == (1_002_438_656, [])


def test_the_warning_begins_where_an_offset_passes_2_to_the_31(plan):
    # DeepSeek-V3's window takes 7,831,552 bytes a token.
    assert plan("--model", "deepseek-v3", "--tokens", 274, "--json").json["warnings"] == []
    done = plan("--model", "deepseek-v3", "--tokens", 275)
    assert "Warning: at -n 8, byte offsets in the window reach 2,153,676,799, past 2^31" in done.out


def test_each_warning_names_its_protocol(plan):
    flags = "--model", "deepseek-v3", "--tokens", 512, "-n", 16, "--routing", "uniform"
    lines = plan(*flags, "--protocol", "counter,flags").out.splitlines()
    first, second = (line for line in lines if "past 2^31" in line)
    assert "protocol counter" in first and "protocol flags" in second


def test_a_window_that_is_not_shown_gets_no_warning(plan, tmp_path):
    flags = "--model", "deepseek-v3", "--tokens", "512,513"
    out = plan(*flags, "--report", tmp_path / "page.html").out
    assert "n/a" in out and out.count("past 2^31") == 1
    assert (tmp_path / "page.html").read_text().count("<b>Warning</b>") == 1
    assert all(each["warnings"] for each in plan(*flags, "--json").json["plans"])


@pytest.mark.parametrize("quant", ["none", "int8", "int4", "fp8", "mxfp8", "mxfp4"])
def test_a_format_that_the_a3_cannot_send_gets_a_note(plan, quant):
    noted = f"cannot send {quant}" in plan("--topology", "ascend-a3", "--quant", quant).out
    assert noted == (quant not in ("none", "int8"))
    assert "cannot send" not in plan("--topology", "h800-cx7", "--quant", quant).out


@pytest.mark.parametrize(
    "flags",
    [
        "-n 40",
        "-n 6",
        "-n 6 --balance",
        "-n 8 --spare 3",
        "-n 8 --spare 11",
        "-n 2 --spare 99",
        "-n 8 --spare 3 --save-placement map.json",
        "-n 6 --save-placement map.json --balance",
        "-n 40 --balance",
    ],
)
def test_advice_on_spare_experts_works(plan, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    flags = "--routing", "uniform", *flags.split()
    done = plan(*flags)
    advice = re.findall(r"(?:use|add|:) --spare (\d+)(?: or (\d+))?", done.out + done.err)
    assert advice
    for spare in filter(None, chain(*advice)):
        done = plan(*flags, "--spare", spare)
        assert done.status == 0 and "--spare" not in done.out, done.err


@pytest.mark.parametrize(
    "flags", ["-n 4,6 --spare 4", "-n 6,4 --balance", "-n 4,2 --spare 99", "-n 4,8 --spare 3"]
)
def test_a_runs_advice_on_spare_experts_suits_all_of_its_ranks(run_tiny, flags):
    flags = "--tokens", 2, "--exchange-only", *flags.split()
    advice = re.findall(r"use --spare (\w+)(?: or (\d+))?", run_tiny(*flags).refusal())
    assert advice
    for spare in filter(None, chain(*advice)):
        assert run_tiny(*flags, "--spare", spare).status == 0


def test_notes_have_one_form_and_names_keep_their_spelling(plan, tmp_path):
    flags = "-n", 16, "--tokens", 600, "--spare", 16, "--topology", "h100-deepep-ll"
    out = plan(*flags, "--report", tmp_path / "page.html").out
    notes = [line.removeprefix("Note: ") for line in out.splitlines() if line.startswith("Note")]
    starts = {note.split()[0] for note in notes}
    assert {"the", "h100-deepep-ll", "Ascend's"} <= starts
    assert [word for word in starts if word[0].isupper()] == ["Ascend's"]
    assert not any(note.endswith(".") for note in notes)
    assert f"<b>Note</b> {notes[1]}</p>" in (tmp_path / "page.html").read_text()


def test_a_note_names_idle_ranks(plan):
    notes = plan("-n", 40, "--json").json["notes"]
    assert notes[0] == (
        "only 32 of 40 ranks hold an expert: --spare 8 fills them, as does --spare auto"
    )


def test_the_hottest_rank_and_link_follow_the_traffic(plan, tiny_model, tmp_path):
    recording = tmp_path / "ids.csv"
    recording.write_text("4,5\n" * 9)
    flags = ("--model", tiny_model, "-n", 3, "--ranks-per-node", 1, "--routing", recording)
    found = plan(*flags, "--json").json
    assert found["rank_load"] == {"rows": [0, 0, 18], "hottest": 2, "imbalance": 3}
    there, back = found["dispatch"]["hottest_link"], found["combine"]["hottest_link"]
    assert (there["rank"], there["direction"]) == (2, "receive")
    assert (back["rank"], back["direction"], back["bytes"]) == (2, "send", 12 * 128)


@pytest.mark.parametrize("ranks", [1, 8, 256])
def test_one_plan_fits_a_screen_and_says_that_times_are_estimates(plan, ranks):
    done = plan(*DEEPSEEK, "-n", ranks)
    lines = done.out.splitlines()
    assert len(lines) <= 24 and max(map(len, lines[2:])) <= 80
    assert "Estimated device time" in done.out
    assert ("HCCL_BUFFSIZE=957" in done.out) == (ranks > 1)


def test_lists_give_the_same_plans_as_a_table_as_csv_and_as_json(plan, tmp_path):
    flags, file = ("-n", "8,16", "--quant", "none,fp8"), tmp_path / "plans.csv"
    plans = plan(*flags, "--json", "--csv", file).json["plans"]
    assert plan(*flags, "--csv", "-").out == file.read_text()
    rows = list(csv.DictReader(io.StringIO(file.read_text())))
    lines = [line.split() for line in plan(*flags).out.splitlines() if line.endswith(" us")]
    order = [["8", "none"], ["8", "fp8"], ["16", "none"], ["16", "fp8"]]
    for expected, found, row, line in zip(order, plans, rows, lines, strict=True):
        assert [str(found["ranks"]), found["quant"]] == [row["ranks"], row["quant"]] == expected
        assert int(row["window_bytes"]) == found["window_bytes"]
        assert float(row["combine_estimated_us"]) == round(found["combine"]["time_us"], 2)
        assert (line[:2], line[-2]) == (expected, f"{found['combine']['time_us']:.0f}")


def test_a_users_name_stays_text(plan, tmp_path):
    name, file = '=1+1, "[bold]a[/]" :smile:', tmp_path / "lab.toml"
    file.write_text(
        f"version = 1\nname = {json.dumps(name)}\nranks_per_node = 4\nwithin_node_gb_per_s = 9\n"
        "between_nodes_gb_per_s = 1\ndispatch_fixed_us = 0\ncombine_fixed_us = 0\n"
    )
    assert name in plan("--topology", file).out
    assert name in plan("--topology", file, "-n", "2,4").out
    [row] = csv.DictReader(io.StringIO(plan("--topology", file, "--csv", "-").out))
    assert (row["topology"], row["nodes"]) == (f"'{name}", "2")


def test_csv_is_utf8_in_any_locale(tmp_path):
    recording = tmp_path / "café.csv"
    recording.write_text("9,1,2,3,4,5,6,7\n" * 8)
    command = (BIN / "moecomm", "plan", "--routing", recording, "--csv", "-")
    done = spawn(*command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, encoding="utf-8")
    assert "café.csv" in done.out, done.err


@pytest.mark.parametrize("words", [("plan",), ("plan", "-n", "2,4"), ("run", "--backend", "sim")])
def test_two_imbalances_come_with_the_reason(command, tiny_model, words):
    out = command(*words, "--model", tiny_model, "--tokens", 8, "--spare", 2).out
    assert "held-out max/mean" in out
    assert out.count("judged on the held-out half; rows per rank count all tokens") == 1


def test_a_saved_placement_has_every_moe_layer(plan, tmp_path):
    file = tmp_path / "map.json"
    assert plan(*DEEPSEEK, "--spare", 8, "--save-placement", file).status == 0
    saved = json.loads(file.read_text())
    # vllm-ascend looks up each of DeepSeek-V3's 58 MoE layers by its position among them.
    assert saved["moe_layer_count"] == 58
    assert [layer.pop("layer_id") for layer in saved["layer_list"]] == list(range(58))
    assert saved["layer_list"] == 58 * saved["layer_list"][:1]


def test_a_saved_placement_gives_the_same_traffic(plan, tmp_path):
    flags, file = ("--routing", "skew:3", "--json"), tmp_path / "map.json"
    balanced = plan(*flags, "--spare", 8, "--save-placement", file).json
    assert plan(*flags, "--placement", file).json["dispatch"] == balanced["dispatch"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("-n", 10**9), "limit is 4,096"),
        (("-n", "4096,4095,4094"), "compare fewer"),
        (("--tokens", 10**12), "limit"),
        (("--quant", "fp8,fp7"), "'fp7'"),
        (("--protocol", "mine.py:Mine"), "cannot read 'mine.py'"),
        (("--topology", "h900"), "h800-cx7, ascend-a3"),
        (("--csv", "-", "--json"), "give --csv a file"),
        (("--csv", "no/such/folder.csv"), "cannot write"),
        (("--report", "no/such/folder.html"), "cannot write"),
        (("-n", "4,8", "--balance", "--save-placement", "map.json"), "one number"),
    ],
)
def test_bad_flags_get_one_line(plan, flags, words):
    assert words in plan(*flags).refusal()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_1024_ranks_need_under_2_gb_and_no_mpi():
    code = (
        "import sys; from moecomm._cli.main import main; status = main(sys.argv[1:]);"
        "assert 'mpi4py.MPI' not in sys.modules;"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], file=sys.stderr);"
        "sys.exit(status)"
    )
    flags = (*DEEPSEEK, "-n", 1024, "--spare", 768, "--json")
    done = spawn(sys.executable, "-c", code, "plan", *flags)
    assert done.json["combine"]["bytes"] == 1024 * 128 * 8 * 14336
    assert int(done.err.split()[-1]) * 1024 < 2e9


def test_a_plan_says_when_its_router_is_not_the_models(command, tiny_model):
    tiny_model.write_text(json.dumps(TINY_CONFIG | {"hidden_act": "gelu"}))
    plan = command("plan", "--model", tiny_model, "--routing", "model", "--tokens", 1, "--json")
    assert any("the router's weights are seeded" in note for note in plan.json["notes"])
