import itertools
from dataclasses import replace

import numpy as np
import pytest

from moecomm._files.recordings import read_recording
from moecomm._layer.model import Model
from tests.moecomm.files.support import assert_survives_damage, refused

MODEL = Model(name="m", hidden=8, num_experts=32, top_k=3, width=8, layers=2)
IDS = [[3, 17, 0], [4, 2, 31], [5, -1, 9]]
CLEAN = "3,17,0\n4,2,31\n5,-1,9\n"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", layer=0, **sizes):
        (tmp_path / "r.csv").write_text(text, encoding, newline="")
        model = replace(MODEL, **sizes)
        return read_recording(tmp_path / "r.csv", model, layer).expert_ids.tolist()

    return read


@pytest.mark.parametrize("top_k", [1, 2, 3])
def test_every_mix_of_habits_reads_the_same(read, top_k):
    rng, ids = np.random.default_rng(0), [token[:top_k] for token in IDS]
    names = [None, [f"expert_{k}" for k in range(top_k)], list("abc")[:top_k]]
    names += [range(top_k), range(1, top_k + 1)]
    for separator, header, index, title, cell in itertools.product(
        ",;\t", names, [None, "", "token"], ["", "Routing of layer 10"], ["{}", "{}.0", '"{}"']
    ):
        if isinstance(header, range) and index is None and top_k < 3:
            continue  # ambiguous
        rows = [[cell.format(expert) for expert in token] for token in ids]
        if index is not None:
            rows = [[number, *row] for number, row in enumerate(rows)]
        if header:
            rows.insert(0, [index] * (index is not None) + list(header))
        lines = [title, *(separator.join(map(str, row)) for row in rows), ""]
        text = str(rng.choice(["\n", "\r\n", "\r", "\n\n"])).join(lines)
        assert read(text, rng.choice(["utf-8", "utf-8-sig", "utf-16"]), top_k=top_k) == ids, text


@pytest.mark.parametrize(
    "text",
    [
        "256 tokens of layer 10\n3 17 0\n4 2 31\n5 -1 9",
        "2026 routing dump\n1 2 3\n3 17 0\n4 2 31\n5 -1 9",
        "sep=;\n3;17;0\n4;2;31\n5;-1;9",
        "3,0;17,0;0,0\n4,0;2,0;31,0\n5,0;-1,0;9,0",
        "# saved by numpy\n3.0e+00 1.7e+01 0.0e+00\n4 2 31\n 5  -1  9",
        "layer,10,,\n,,,\n3, 17, 0,\n4, 2, 31,\n,,,\n5, -1, 9,\n",
        '"V1","V2","V3"\n"1",3,17,0\n"2",4,2,31\n"3",5,-1,9',
        "the,3,17,0\ncat,4,2,31\nsat,5,-1,9",
        ",0,1,2\n7,3,17,0\n2,4,2,31\n40,5,-1,9",
        "e0,w0,e1,w1,e2,w2\n3,.5,17,.3,0,.2\n4,.5,2,.3,31,.2\n5,.5,-1,0,9,.5",
        "expert_2,expert_1,expert_0\n0,17,3\n31,2,4\n9,-1,5",
        "```csv\n3,17,0\n# 1,2,3\n4,2,31\n5,-1,9\n```",
        "token,a,b,c\n#N/A,3,17,0\n#,4,2,31\n##ing,5,-1,9",
        "a,b,c\n3,17,0\na,b,c\n4,2,31\n5,-1,9",
        "layer,token,a,b,c\n0,0,3,17,0\n1,0,1,2,3\n0,1,4,2,31\n0,2,5,-1,9",
    ],
)
def test_other_habits(read, text):
    assert read(text) == IDS


def test_under_names_a_row_of_0_1_2_is_a_token(read):
    assert read("a,b,c\n0,1,2\n" + CLEAN) == [[0, 1, 2], *IDS]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "\n1,2,32", "line 5: this token names expert 32"),
        (CLEAN + "1,2,2", "line 4: this token names expert 2 twice"),
        (CLEAN + "1,2.5,3", "line 4, column 2: '2.5' is no id"),
        (CLEAN + "#N/A,2,3", "line 4, column 1: '#N/A' is no id"),
        ("#REF!,2,3\n" + CLEAN, "line 1, column 1: '#REF!' is no id"),
        (CLEAN + "1,2", "line 4, column 3: an empty cell"),
        (CLEAN + "1,2,3,4", "line 4: this row has 4 cells"),
        ("1,x,3\n" + CLEAN, "line 1, column 2: 'x' is no id"),
        ("1,x\n" + CLEAN, "line 1"),
        ("x,2,3,\n0,4,5,6\n1,7,8,9\n2,3,5,7", "line 1"),
        ("1,5\n" + CLEAN, "line 1, column 3: an empty cell"),
        ("x,2,3\n" + CLEAN, "line 1, column 1: 'x' is no id"),
        ("a,b,c\nnan,nan,nan\n" + CLEAN, "line 2, column 1: 'nan' is no id"),
        ("NA,NA,NA\n" + CLEAN, "line 1, column 1: 'NA' is no id"),
        ("e0,e1,e2\nx,y,z\n" + CLEAN, "line 2, column 1: 'x' is no id"),
        ("0,1,2\n3,4,5\n6,7,8", "may be a token or column numbers"),
        ("1,2,3\n4,5,6\n7,8,9", "may be a token or column numbers"),
        ("0,20,9\n1,7,21\n2,20,8", "line 1, column 1: this column counts the rows"),
        ("n,a,b\n1,20,9\n2,7,21\n3,20,8", "line 2, column 1: this column counts the rows"),
        ("9,1,2,3\n4,5,6,7", "4 columns may hold ids"),
        (",a,b\n0,5,6\n1,7,8", "2 columns may hold ids"),
        ("layer,a,b,c\n5,1,2,3\n6,1,2,3", "the layer column has 5, 6"),
        ("a,b,c\n", "no rows of expert ids"),
    ],
)
def test_refusals(read, text, message):
    with refused(message):
        read(text)


@pytest.mark.parametrize("row", ["0, 1", "1, 2"])
def test_with_few_experts_a_numbered_first_row_is_ambiguous(read, row):
    with refused(f"line 1: {row} may be a token"):
        read(f"{row}\n5,2\n", num_experts=8, top_k=2)


@pytest.mark.parametrize("title", ["Mixtral routing, 2026", "layer,10", "3,layers\ntop,2"])
@pytest.mark.parametrize("header", ["e0,e1", "first,second"])
def test_above_a_header_a_title_may_be_as_wide_as_a_token(read, title, header):
    assert read(f"{title}\n{header}\n3,2\n5,1", top_k=2) == [[3, 2], [5, 1]]


def test_ids_may_count_up_if_they_are_named_or_taken_in_turn(read):
    assert read("e0,e1\n0,9\n1,7\n2,8", top_k=2) == [[0, 9], [1, 7], [2, 8]]
    assert read("0,4\n1,5\n2,6", top_k=2) == [[0, 4], [1, 5], [2, 6]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_damage(read, tmp_path, encoding):
    read('title\n,"a",b,c\n' + "".join(f"{n},{n},17,30\n" for n in range(9)), encoding)
    path = tmp_path / "r.csv"
    assert_survives_damage(path, lambda: read_recording(path, MODEL, 0), trials=400)
