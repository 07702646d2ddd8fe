"""`moecomm fit` on tables that a twin made from known parameters."""

import inspect
import random
import re
import sys
import tomllib

import pytest

import moecomm
from moecomm._plan.topology_file import load_topology
from tests.marks import first_quick
from tests.moecomm.command import spawn
from tests.moecomm.fit import twin
from tests.test_promises import flags_of

NODE = {"dispatch_fixed_us": 25, "combine_fixed_us": 9, "within_node_gb_per_s": 310, "row_us": 0.03}
TOKENS, HIDDEN = [1, 16, 256], [1024, 8192]


@pytest.mark.parametrize("slower", first_quick([1, 30, 1000]))
def test_a_cluster_is_recovered_however_far_from_the_start(table, cluster_rows, slower):
    fit = moecomm.fit(table([row | {"time_us": row["time_us"] * slower} for row in cluster_rows]))
    scaled = {k: v * slower if k.endswith("_us") else v / slower for k, v in twin.CLUSTER.items()}
    assert fit.parameters == pytest.approx(scaled, rel=0.07)
    assert fit.notes == fit.open_parameters == []
    assert fit.cross_validated_error["rows"].p90 < 0.03


@pytest.mark.parametrize(
    ("machine", "choices"),
    [
        (NODE, {"experts": [32, 256]}),
        (NODE | {"peer_us": 2}, {"ranks": [2, 4, 8]}),
        (NODE | {"peer_us": 2, "mesh": True}, {"ranks": [2, 4, 8]}),
        (NODE | {"combine_us_per_row_kb": 1.5}, {"experts": [32, 256]}),
        (
            NODE | {"combine_fixed_us": 25, "dispatch_expert_us": 0.1, "combine_expert_us": 0.04},
            {"experts": [32, 256]},
        ),
    ],
    ids=["plain", "peers", "mesh", "row size", "experts"],
)
def test_one_node_gets_the_form_that_made_its_rows(table, machine, choices):
    rows = twin.measured(twin.grid(tokens=TOKENS, hidden=HIDDEN, **choices), machine)
    fit = moecomm.fit(table(rows))
    assert len(fit.parameters) <= 5
    unused = ("peer_us", "dispatch_expert_us", "combine_expert_us", "combine_us_per_row_kb", "mesh")
    for key, value in (dict.fromkeys(unused, 0) | machine).items():
        assert float(getattr(fit.topology, key)) == pytest.approx(float(value), rel=0.08), key
    [note] = fit.notes
    assert "between_nodes_gb_per_s is open" in note


def test_a_few_wild_rows_move_little(table, cluster_rows):
    rows = [row | {"time_us": row["time_us"] * 10} for row in cluster_rows[2::11]]
    fit = moecomm.fit(table(cluster_rows + rows))
    assert fit.parameters == pytest.approx(twin.CLUSTER, rel=0.15)


def test_cross_validation_does_not_see_the_rows_that_it_leaves_out(table, cluster_rows):
    rng = random.Random(0)
    noisy = [row | {"time_us": row["time_us"] * rng.uniform(0.7, 1.3)} for row in cluster_rows[::3]]
    fit = moecomm.fit(table(noisy * 5))  # copies must leave together
    assert fit.cross_validated_error["rows"].median > 1.5 * fit.fitted_error.median
    assert [*fit.cross_validated_error] == ["rows", "token_counts", "rank_counts"]


def test_predictions_are_for_the_series_rows_in_order(command, table, cluster_rows):
    wanted = twin.grid(ranks=[24, 16], tokens=[300, 20], experts=[96])
    mixed = [each for row in wanted for each in (row | {"series": "other"}, row)]
    timings = table([*cluster_rows, cluster_rows[0] | {"series": "other"}])
    flags = "--series", "lab", "--predict", table(mixed, "wanted.csv")
    result = command("fit", timings, *flags, "--json").json
    expected = [twin.time_us(row, twin.CLUSTER) for row in wanted]
    assert result["predicted_us"] == pytest.approx(expected, rel=0.04)
    assert "8 of 8 predicted rows lie outside the fitted range of tokens, exp" in result["notes"][0]
    assert result == moecomm.fit(timings, series="lab", predict=flags[-1]).to_json()
    screen = command("fit", timings, *flags).out
    assert "estimated us" in screen and f"{result['predicted_us'][-1]:,.1f}" in screen


def test_nothing_to_predict_is_said(table, cluster_rows):
    fit = moecomm.fit(table(cluster_rows), predict=table([twin.case(series="other")], "w.csv"))
    assert (fit.predicted_us, fit.notes) == ([], ["the table to predict has no row of this series"])


@pytest.mark.parametrize("name", ['a "quoted" \\ [bold]café \N{ROCKET}', "H200/ours"])
def test_the_file_reads_back_as_the_topology(command, table, cluster_rows, tmp_path, name):
    rows = [row | {"series": '"' + name.replace('"', '""') + '"'} for row in cluster_rows]
    (timings := tmp_path / "timings.csv").write_text(twin.as_csv(rows), encoding="utf-8")
    assert name in command("fit", timings, "--output", tmp_path / "ours.toml").out
    topology = load_topology(str(tmp_path / "ours.toml"))
    assert topology == moecomm.fit(timings).topology
    assert (topology.name, topology.fitted.tokens) == (name, (1, 256))
    known = name.startswith("H200")
    assert (topology.gpu, topology.memory_gb_per_s) == ((True, 4800) if known else (False, None))
    appended = tomllib.loads((tmp_path / "ours.toml").read_text("utf-8") + "row_us = 1\n")
    assert appended["row_us"] == 1


@pytest.mark.parametrize(
    ("keep", "is_open", "is_settled"),
    [
        (lambda row: row["ranks"] > 8, "between_nodes_latency_us", "between_nodes_gb_per_s"),
        (lambda row: row["ranks"] > 8, "within_node_gb_per_s", "between_nodes_gb_per_s"),
        (lambda row: row["ranks"] == 8 and row["phase"] == "dispatch", "row_us", "fixed_us"),
    ],
)
def test_what_the_rows_leave_open_is_said(table, cluster_rows, keep, is_open, is_settled):
    fit = moecomm.fit(table([*filter(keep, cluster_rows)]))
    assert is_open in fit.open_parameters
    assert is_settled in {*fit.parameters} - {*fit.open_parameters}
    assert any(is_open in note for note in fit.notes)


def test_a_missing_phase_is_said(table, cluster_rows):
    fit = moecomm.fit(table([row for row in cluster_rows if row["phase"] == "combine"]))
    assert fit.topology.dispatch_fixed_us == fit.topology.combine_fixed_us
    assert any("no row is of dispatch" in note for note in fit.notes)


def test_too_few_rows_are_said_to_be_so(command, table, cluster_rows):
    assert "too few to fit:" in command("fit", table(cluster_rows[:3] * 4)).refusal()
    assert "4 different rows are too few" in command("fit", table(cluster_rows[::7])).out


def test_layouts_under_a_group_limit_have_a_limit(table, cluster_rows):
    many = twin.grid(ranks=range(1, 202), tokens=[1, 2], groups=[8], top_groups=[4])
    file = table([row | {"time_us": 50} for row in many], "many.csv")
    for tables in ({"timings": file}, {"timings": table(cluster_rows), "predict": file}):
        with pytest.raises(moecomm.InputError, match=r"many\.csv' has 201 different .* have 200"):
            moecomm.fit(**tables)


def test_rows_of_two_machines_are_doubted(table, cluster_rows):
    slow = [row | {"time_us": row["time_us"] * 3} for row in cluster_rows]
    assert any("of one machine" in note for note in moecomm.fit(table(cluster_rows + slow)).notes)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("", "has 2 series: give --series one of lab, other"),
        ("--series labs", "has no series 'labs': did you mean lab?"),
        ("--series lab --output timings.csv", "are the same file"),
        ("--series lab --output ours.toml --predict ours.toml", "are the same file"),
        ("--series lab --output no/ours.toml", "there is no folder"),
        ("--series lab --output ours.toml --predict none.csv", "there is no such file"),
    ],
)
def test_a_refusal_loses_nothing(command, table, cluster_rows, monkeypatch, tmp_path, flags, words):
    table([*cluster_rows, cluster_rows[0] | {"series": "other"}])
    (tmp_path / "ours.toml").write_text("kept")
    monkeypatch.chdir(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert words in command("fit", "timings.csv", *flags.split()).refusal()
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("keyword", ["timings", "series", "output", "predict", "progress"])
def test_a_keyword_of_the_wrong_type_is_named(table, cluster_rows, keyword):
    with pytest.raises(moecomm.InputError, match=re.escape("is [3], but it must be")):
        moecomm.fit(**{"timings": table(cluster_rows), keyword: [3]})


def test_every_flag_is_a_keyword():
    keywords = {f"--{name}" for name in inspect.signature(moecomm.fit).parameters}
    assert {*flags_of("fit")} - {"--json", "--help", "-h"} == keywords - {"--timings", "--progress"}


def test_only_a_fit_imports_scipy():
    code = "import sys, moecomm; moecomm.fit; moecomm.plan(); print('scipy' in sys.modules)"
    assert spawn(sys.executable, "-c", code).out == "False\n"
