"""The Ascend window, and the sizes that the operators accept."""

import csv
import io
import json

import pytest

from tests.moecomm.command import TINY_CONFIG

MIB = 1 << 20


@pytest.fixture
def plan(command, tmp_path):
    def plan(*flags, ranks=16, tokens=8, hidden=1024, experts=256, top_k=8):
        sizes = {"hidden_size": hidden, "num_local_experts": experts, "num_experts_per_tok": top_k}
        (config := tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG | sizes))
        return command("plan", "--model", config, "-n", ranks, "--tokens", tokens, *flags)

    return plan


def test_the_hierarchy_window_is_what_the_operator_asks_for(plan):
    found = plan("--protocol", "hierarchical", "--json", hidden=6144, tokens=64).json
    assert (found["hccl_buffsize_mib"], found["operator_limits"]) == (600, [])


@pytest.mark.parametrize(("top_k", "beside_a_row"), [(1, 160), (6, 192), (8, 224), (16, 320)])
def test_the_hierarchy_window_grows_with_top_k(plan, top_k, beside_a_row):
    found = plan("--protocol", "hierarchical", "--json", top_k=top_k).json
    assert found["window_bytes"] == 256 * 8 * (2048 + beside_a_row) + 404 * MIB


def test_a_row_of_fullmesh_v2_has_room_for_its_flags(plan):
    flags = "--protocol", "counter,payload", "--json"
    v1, v2 = plan(*flags, hidden=7168, tokens=128).json["plans"]
    assert v1["window_bytes"] == 2 * (256 * 128 * 14_848 + 8 * 128 * 14_336)
    assert v2["window_bytes"] == 2 * (256 * 128 * 15_360 + 8 * 128 * 14_336)


def test_shared_ranks_count_in_the_limit_on_a_ranks_experts_times_the_ranks(command):
    def limits(shared):
        flags = "--model", "deepseek-v3", "--tokens", 1, "--shared-ranks", shared, "-n", shared + 1
        return command("plan", *flags, "--json").json["operator_limits"]

    assert limits(7) == []  # 256 experts on one rank, times 8
    [limit] = limits(8)
    assert "at most 2,048" in limit and "are 2,304: use fewer shared ranks" in limit


def test_dedup_is_said_to_have_no_algorithm_of_its_own(plan):
    flat, dedup = plan("--protocol", "counter,dedup", "--json").json["plans"]
    assert dedup["window_bytes"] == flat["window_bytes"]
    [note] = set(dedup["notes"]) - set(flat["notes"])
    assert "does what dedup does" in note and note.endswith("those of fullmesh_v1")


@pytest.mark.parametrize(
    ("protocol", "inside", "outside", "rule"),
    [
        ("counter", {"ranks": 2}, {"ranks": 1}, "2 to 768 ranks, not 1"),
        (
            "flags",
            {"ranks": 768, "experts": 768},
            {"ranks": 769, "experts": 769},
            "at most 768 ranks, not 769",
        ),
        ("counter", {"tokens": 1}, {"tokens": 0}, "1 to 512 tokens a rank, not 0"),
        ("counter", {"tokens": 512}, {"tokens": 513}, "at most 512 tokens a rank, not 513"),
        ("counter", {"hidden": 1024}, {"hidden": 1023}, "(the hidden size), not 1,023"),
        ("counter", {"hidden": 8192}, {"hidden": 8193}, "(the hidden size), not 8,193"),
        ("counter", {"top_k": 16}, {"top_k": 17}, "at most 16 experts a token (top-k), not 17"),
        ("counter", {"experts": 1024}, {"experts": 1040}, "1,024 expert slots, not 1,040"),
        ("counter", {"experts": 160}, {"experts": 161}, "add --spare 15, or --spare auto"),
        ("payload", {"tokens": 256}, {"tokens": 257}, "at most 256 tokens a rank, not 257"),
        ("payload", {"top_k": 12}, {"top_k": 13}, "at most 12 experts a token (top-k), not 13"),
        ("hierarchical", {"ranks": 16}, {"ranks": 8}, "16 to 256 ranks, not 8"),
        (
            "hierarchical",
            {"ranks": 48, "experts": 96},
            {"ranks": 24, "experts": 96},
            "a multiple of 16 ranks, not 24",
        ),
        (
            "hierarchical",
            {"ranks": 256},
            {"ranks": 272, "experts": 272},
            "at most 256 ranks, not 272",
        ),
        ("hierarchical", {"tokens": 256}, {"tokens": 257}, "at most 256 tokens a rank, not 257"),
        ("hierarchical", {"hidden": 8192}, {"hidden": 8224}, "(the hidden size), not 8,224"),
        ("hierarchical", {"top_k": 16}, {"top_k": 22}, "(top-k), not 22"),
        ("hierarchical", {"experts": 512}, {"experts": 528}, "512 expert slots, not 528"),
    ],
)
def test_each_limit_begins_where_the_operators_does(plan, protocol, inside, outside, rule):
    assert plan("--protocol", protocol, "--json", **inside).json["operator_limits"] == []
    found = plan("--protocol", protocol, "--json", **outside).json
    [limit] = found["operator_limits"]
    assert limit.endswith(rule) and limit in found["notes"]


def test_spare_experts_count_as_slots(plan):
    assert plan("--spare", 15, "--json", experts=161).json["operator_limits"] == []
    [limit] = plan("--spare", 16, "--json", experts=1024).json["operator_limits"]
    assert limit == "Ascend's fullmesh_v1 operators take at most 1,024 expert slots, not 1,040"


def test_no_report_offers_a_window_that_the_operators_refuse(plan):
    alone = plan(tokens=513, top_k=17).out
    assert "HCCL_BUFFSIZE" not in alone and "outside the operators' limits" in alone
    assert "not 513" in alone and "not 17" in alone

    both = ("--protocol", "counter,hierarchical")
    rows = [line.split() for line in plan(*both, ranks=8).out.splitlines() if line.endswith(" us")]
    assert [row[:2] for row in rows] == [["counter", "11"], ["hierarchical", "n/a"]]

    taken, refused = csv.DictReader(io.StringIO(plan(*both, "--csv", "-", ranks=8).out))
    assert (taken["hccl_buffsize_mib"], taken["operator_limits"]) == ("11", "")
    assert refused["hccl_buffsize_mib"] == "" and "ranks, not 8" in refused["operator_limits"]
