"""Topology files, clean, as people save them, and damaged."""

import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from moecomm._errors import InputError
from moecomm._plan.topology import SIZES, Topology
from moecomm._plan.topology_file import load_topology

MANUAL = Path(__file__).parents[3] / "docs" / "time-model.md"
CLEAN = """version = 1
ranks_per_node = 4  # café
within_node_gb_per_s = 100
between_nodes_gb_per_s = 12.5
dispatch_fixed_us = 20
combine_fixed_us = 30
"""
RANGE = "".join(f"fitted.{size} = [1, 2]\n" for size in SIZES) + 'fitted.once_per = ["rank"]'
LAB = Topology(
    name="lab",
    ranks_per_node=4,
    within_node_gb_per_s=100,
    between_nodes_gb_per_s=12.5,
    dispatch_fixed_us=20,
    combine_fixed_us=30,
)


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "lab.toml").write_bytes(data.encode() if isinstance(data, str) else data)
        return load_topology(str(tmp_path / "lab.toml"))

    return load


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", " \n\n\t"])
def test_every_way_of_saving_reads_the_same(load, encoding, newline):
    assert load(CLEAN.replace("\n", newline).encode(encoding)) == LAB


def test_text_pasted_from_a_web_page(load):
    name = "lab \N{MAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER}"
    pasted = f'{CLEAN}name = "{name}"'.replace(" ", "\N{NO-BREAK SPACE}")
    assert load(pasted) == replace(LAB, name=name)


def test_a_whole_number_may_have_a_point(load):
    assert repr(load(CLEAN.replace("= 4", "= 4.0")).ranks_per_node) == "4"


def test_the_manuals_example(load):
    [example] = re.findall(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert load(example) == replace(LAB, name="our cluster")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("ranks_per_node", "rank_per_node", "line 2: the key 'rank_per_node' is not known: did"),
        ("version = 1", "[links]", "line 1: the key 'links' is not known: use version, name"),
        ("version = 1", "version = 2", "line 1: version is 2, but it must be the number 1"),
        ("version = 1", "", "add version = 1"),
        ("version = 1", 'version = 1\nname = "a\\u001b"', "line 2: name is"),
        ("combine_fixed_us = 30", "", "needs combine_fixed_us"),
        ("= 4", "= 2.5", "line 2: ranks_per_node is 2.5, but it must be a whole number"),
        ("= 4", "= true", "line 2: ranks_per_node is True"),
        *(("12.5", bad, "line 4: between_nodes") for bad in ("0", "-1", "nan", "inf", "50e9")),
        ("12.5", '"50 GB/s"', "line 4: between_nodes_gb_per_s is '50 GB/s'"),
        ("= 30", "= 30\nmesh = 1", "line 7: mesh is 1, but it must be true or false"),
        ("= 30", "= 30\nrow_us = -1", "line 7: row_us is -1, but it must be a number from 0"),
        ("= 30", "= 30\ntflops = 989e12", "line 7: tflops is"),
        ("= 30", "= 30\nfitted.ranks = [1, 2]", "line 7: fitted must have the keys ranks, nodes"),
        ("= 30", f"= 30\n{RANGE}".replace("[1, 2]", "[2, 1]"), "line 7: fitted.ranks is [2, 1]"),
        ("= 30", f"= 30\n{RANGE}".replace('"rank"', "[]"), "line 13: fitted.once_per is [[]]"),
        ("12.5", "12,5", "line 4"),
        ("= 30", "= 30\ncombine_fixed_us = 31", "line 7"),
        pytest.param("12.5", "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("12.5", "0x" + "f" * 5000, "not a valid TOML", id="long number"),
        pytest.param("café", "x" * 70_000, "limit of 64 KiB", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(load, old, new, words):
    with pytest.raises(InputError, match=rf"lab\.toml.*{re.escape(words)}"):
        load(CLEAN.replace(old, new))


def test_a_damaged_file_is_refused_in_one_line_or_is_still_usable(load):
    rng, refused = random.Random(0), 0
    for _ in range(500):
        data, start = bytearray(CLEAN.encode()), rng.randrange(len(CLEAN))
        patch = rng.choice([rng.randbytes(2), bytes(rng.choices(b'0-.e"[]=\n#', k=2)), b""])
        data[start : start + rng.choice([0, 1, 3, 200])] = patch
        try:
            topology = load(bytes(data))
        except InputError as error:
            refused += 1
            assert "lab.toml" in str(error) and str(error).isprintable()
        else:
            assert min(topology.within_node_gb_per_s, topology.between_nodes_gb_per_s) > 0
            assert topology.ranks_per_node >= 1
    assert refused > 250
