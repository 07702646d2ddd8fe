"""The fitted presets: what they are made from, and what a plan says beyond that."""

from dataclasses import asdict
from pathlib import Path

import pytest

import moecomm
from moecomm._fit.table import read_timings
from moecomm._plan.topology import PRESET_FOLDER, TOPOLOGIES
from moecomm._plan.topology_file import load_topology
from scripts.time_model import plot, presets
from tests.moecomm.command import SHARED_DATA

TIMINGS = SHARED_DATA / "timings.csv"
DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture(scope="module")
def fits():
    if not TIMINGS.exists():
        pytest.skip("the published timings are not part of the project, and are absent")
    return presets.fit_all(TIMINGS)


@pytest.mark.slow
def test_a_new_fit_gives_the_presets(fits):
    assert {*fits} == {name for name, topology in TOPOLOGIES.items() if topology.fitted}
    for name, fit in fits.items():
        preset, refitted = asdict(TOPOLOGIES[name]), asdict(fit.topology)
        for key, value in (refitted | {"name": name}).items():
            # The last of four digits may differ between versions of SciPy.
            assert preset[key] == (
                pytest.approx(value, rel=2e-3) if type(value) is float else value
            )
        assert len(fit.parameters) <= 5 and not fit.open_parameters
        error = fit.cross_validated_error["rows"]
        assert error.median <= 0.085 and error.p90 <= 0.18


@pytest.mark.slow
def test_the_manual_shows_these_fits(fits):
    timings, page = read_timings(TIMINGS, timed=True), (DOCS / "time-model.md").read_text()
    rows = [*presets.range_rows(fits), *presets.error_rows(fits, timings)]
    assert [row for row in rows if row not in page] == []
    shipped = {name: TOPOLOGIES[name] for name in fits}
    assert plot.draw(shipped, timings) == (DOCS / "images" / "time-model.svg").read_text()


def test_every_preset_is_a_sound_file_and_knows_its_device():
    for file in PRESET_FOLDER.glob("*.toml"):
        assert load_topology(str(file)) == TOPOLOGIES[file.stem]
    devices = {name.split("-")[0] for name in TOPOLOGIES}
    assert devices == {"h100", "h200", "h800", "b200", "gb200", "mi300x", "ascend"}
    for name, topology in TOPOLOGIES.items():
        assert topology.tflops and topology.memory_gb_per_s
        assert topology.gpu == (name != "ascend-a3")


@pytest.mark.parametrize(
    ("topology", "changes", "expected"),
    [
        ("h100-deepep-ll-2025", {"ranks": 32}, []),
        ("h100-deepep-ll-2025", {"protocol": "hierarchical"}, []),
        ("h100-deepep-ll-2025", {"tokens": 600, "micro_batches": 2}, []),
        ("h100-deepep-ll-2025", {"tokens": 600}, ["(tokens 1 to 512)"]),
        ("h100-deepep-ll", {"model": "mixtral-8x7b"}, ["(experts 128 to 384, top_k 6 to 8)"]),
        ("b200-deepep-ll", {"ranks": 16}, ["(ranks 8, nodes 1)", "100 GB/s between nodes are nom"]),
        ("b200-deepep-ll", {"protocol": "dedup"}, ["use --protocol counter"]),
        ("mi300x-mori-intranode", {}, ["use --protocol dedup"]),
        ("h100-deepep-normal-2025", {"protocol": "dedup"}, []),
        (
            "h100-deepep-normal-2025",
            {"protocol": "dedup", "ranks": 16},
            ["--protocol hierarchical"],
        ),
        ("h100-deepep-normal-2025", {"protocol": "hierarchical"}, ["the times are for that"]),
        ("ascend-a3", {}, []),
        ("ascend-a3", {"tokens": 64}, ["unvalidated away from 128 tokens"]),
    ],
)
def test_a_plan_says_where_it_leaves_the_measurements(topology, changes, expected):
    plan = moecomm.plan(**{"model": "deepseek-v3", "tokens": 128, "topology": topology, **changes})
    notes = [note for note in plan.notes if topology in note]
    assert len(notes) == len(expected), notes
    assert all(words in note for words, note in zip(expected, notes, strict=True))
