"""All layers at once, and lists in which a point may not work."""

import csv
import html
import io
import json
import re
from functools import partial

import pytest

import moecomm
from tests.moecomm.command import EXAMPLES

RECORDING = EXAMPLES / "granite-routing.npy"


@pytest.fixture
def plan(command):
    return partial(command, "plan")


def test_all_layers_are_those_of_each_layers_own_plan_and_map(tmp_path):
    flags, file = {"routing": RECORDING, "ranks": 8, "ranks_per_node": 4}, tmp_path / "map.json"
    whole = moecomm.plan(**flags, layer="all", spare=8, save_placement=file)
    saved = json.loads(file.read_text())
    assert len({json.dumps(layer["device_list"]) for layer in saved["layer_list"]}) == 24

    each = [moecomm.plan(**flags, layer=number, placement=file) for number in range(24)]
    times = [one.dispatch.time_us + one.experts.time_us + one.combine.time_us for one in each]
    assert [layer.time_us for layer in whole.layers] == times
    assert whole.step.time_us == pytest.approx(sum(times))
    assert whole.step.bytes == sum(one.dispatch.bytes + one.combine.bytes for one in each)
    assert whole.layer == times.index(max(times))
    assert whole.dispatch == each[whole.layer].dispatch
    assert moecomm.plan(**flags, layer=5, spare=8).dispatch == each[5].dispatch


def test_the_slowest_layers_and_the_total_are_shown(plan, tmp_path):
    flags = "--routing", RECORDING, "--layer", "all", "--report", tmp_path / "page.html"
    found, lines = plan(*flags, "--json").json, plan(*flags).out.splitlines()
    order = sorted(found["layers"], key=lambda layer: -layer["time_us"])
    at = next(number for number, line in enumerate(lines) if line.startswith("slowest layers"))
    expected = [*(str(layer["layer"]) for layer in order[:5]), "all"]
    assert [line.split()[0] for line in lines[at + 1 : at + 7]] == expected
    assert f"layer {order[1]['layer']}, max/mean" in (tmp_path / "page.html").read_text()


def test_made_up_routing_is_said_to_be_the_same_in_all_layers():
    found = moecomm.plan(model="deepseek-v3", layer="all")
    assert [layer.layer for layer in found.layers] == list(range(3, 61))
    assert "the same in every layer" in found.notes[0]


def test_lists_of_tokens_and_spare_give_a_plan_each(plan):
    plans = plan("--tokens", "4,8", "--spare", "0,8", "--json").json["plans"]
    for found, point in zip(plans, [(4, 0), (4, 8), (8, 0), (8, 8)], strict=True):
        alone = plan("--tokens", point[0], "--spare", point[1], "--json").json
        assert (found["max_tokens"], found["spare"]) == point
        assert found | {"schema_version": 1} == alone
    assert plan("--tokens", 4, "--tokens", 8, "--json").json["max_tokens"] == 8


def test_spare_auto_is_the_fewest_that_divide(plan):
    plans = plan("-n", "8,6,12,40", "--spare", "auto", "--json").json["plans"]
    assert [found["balance"]["spare"] for found in plans] == [0, 4, 4, 8]
    flags = {"model": "deepseek-v3", "tokens": 2, "ranks": 320, "shared_ranks": 32}
    assert moecomm.plan(**flags, spare="auto").spare == 32
    assert moecomm.run(ranks=3, tokens=2, spare="auto", exchange_only=True, backend="sim").verified


def test_a_point_that_cannot_work_is_marked_and_stops_no_other(plan, tmp_path):
    flags = "-n", "8,6,4", "--spare", 8
    alone = plan("-n", 6, "--spare", 8).refusal()
    assert "do not divide over 6 ranks" in alone
    first, refused, last = plan(*flags, "--json").json["plans"]
    assert (first["ranks"], refused["ranks"], last["ranks"]) == (8, 6, 4)
    assert alone == f"error: {refused['error']}" and "error" not in last

    done = plan(*flags, "--report", tmp_path / "page.html")
    assert ["6", "refused"] in [line.split() for line in done.out.splitlines()]
    assert done.status == 0 and f"Refused at 6 ranks: {refused['error']}" in done.out
    assert refused["error"] in (tmp_path / "page.html").read_text()
    rows = list(csv.DictReader(io.StringIO(plan(*flags, "--csv", "-").out)))
    assert [(row["error"], bool(row["window_bytes"])) for row in rows] == [
        ("", True),
        (refused["error"], False),
        ("", True),
    ]


def test_one_working_point_still_gives_a_list_and_none_gives_an_error(plan, tmp_path):
    done = plan("-n", "6,8", "--spare", 8, "--report", tmp_path / "page.html")
    assert done.status == 0 and "refused" in (tmp_path / "page.html").read_text()
    assert "over 6 ranks" in plan("-n", "6,7", "--spare", 8).refusal()


def test_a_sweep_saves_a_map_for_each_point(plan, tmp_path):
    flags = "-n", "4,6", "--spare", "auto", "--save-placement"
    assert "put {ranks} in the file's name" in plan(*flags, tmp_path / "map.json").refusal()
    assert plan(*flags, tmp_path / "map-{ranks}.json").status == 0
    for size in (4, 6):
        saved = json.loads((tmp_path / f"map-{size}.json").read_text())
        assert saved["layer_list"][0]["device_count"] == size


def test_a_maps_name_has_the_number_that_auto_comes_to(command, tiny_model, tmp_path):
    flags = "--model", tiny_model, "-n", 4, "--spare", "auto,6"  # 6 experts need 2 more
    assert command("plan", *flags, "--save-placement", tmp_path / "map-{spare}.json").status == 0
    assert {path.name for path in tmp_path.glob("map*")} == {"map-2.json", "map-6.json"}


def test_too_many_ranks_are_a_marked_row_too(plan):
    first, refused = plan("-n", "2,100000", "--json").json["plans"]
    assert "error" not in first and "limit is 4,096" in refused["error"]


@pytest.mark.parametrize(
    ("flags", "name", "words"),
    [
        ("--spare 0,8", "map-{spare}.json", "no placement to save at --spare 0: add --balance"),
        ("--balance", "map-{spare}.json", "no --spare is given"),
        ("--balance", "map-{tokens}.json", "no --tokens is given"),
    ],
)
def test_a_map_that_cannot_be_saved_is_refused_before_any_work(plan, tmp_path, flags, name, words):
    unread = "--load", tmp_path / "absent.npy"
    assert words in plan(*flags.split(), *unread, "--save-placement", tmp_path / name).refusal()


def test_points_that_come_to_the_same_spare_still_have_a_name(plan):
    lines = [line.split() for line in plan("--spare", "0,auto").out.splitlines()]
    assert ["spare", "dispatch", "experts", "combine", "step"] in lines


@pytest.mark.parametrize(("flag", "word"), [("--spare", "auto"), ("--layer", "all")])
def test_a_mistyped_word_gets_the_right_one(plan, flag, word):
    assert f", or {word}" in plan(flag, word.upper()).refusal()


def test_a_prefill_note_counts_the_calls_for_the_tokens_that_it_names(plan, tmp_path):
    flags = "-n", 2, "--tokens", "2000,2048", "--micro-batches", 2
    out = plan(*flags, "--report", tmp_path / "page.html").out
    for text in (out, html.unescape((tmp_path / "page.html").read_text())):
        found = re.findall(r"each micro-batch's (\S+) tokens a rank .* or (\d+) calls", text)
        assert found == [("1,000", "2"), ("1,024", "2")]  # of at most 512 tokens


def test_a_reports_table_says_whose_figures_it_has_and_what_overlap_saves(plan, tmp_path):
    flags = "-n", "2,4", "--layer", "all", "--micro-batches", 2, "--json"
    step = plan(*flags, "--report", tmp_path / "page.html").json["plans"][0]["step"]
    page = html.unescape((tmp_path / "page.html").read_text())
    assert "each plan's slowest layer.</caption>" in page
    assert f'overlap">costs {-step["overlap_saves_us"] / 1000:.2f} ms' in page


def test_experts_without_rates_get_a_note_and_no_time_of_zero(plan, tmp_path):
    (topology := tmp_path / "lab.toml").write_text(
        "version = 1\nranks_per_node = 4\nwithin_node_gb_per_s = 9\n"
        "between_nodes_gb_per_s = 1\ndispatch_fixed_us = 1\ncombine_fixed_us = 1\n"
    )
    out = plan("--topology", topology, "--layer", "all", "--report", tmp_path / "page.html").out
    assert " 0 us" not in out
    for text in (out, (tmp_path / "page.html").read_text()):
        assert "give the topology both tflops and memory_gb_per_s" in text
