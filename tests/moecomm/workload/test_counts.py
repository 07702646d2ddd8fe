"""However counts were saved, they read the same, or get one line with the place and the cause."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest

from moecomm._model.model import Model
from moecomm._workload.counts import counts_source, read_counts
from tests.moecomm.files_support import assert_survives_damage, npy, refused

MODEL = Model(name="m", hidden=8, num_experts=4, top_k=2, width=8, layers=4, moe_layers=(2, 3))
COUNTS = np.array([[1200, 30, 0, 700], [5, 2500, 900, 60]])
STEPS = np.stack([COUNTS // 5, 0 * COUNTS, COUNTS - COUNTS // 5])
PLAIN = "1200,30,0,700\n5,2500,900,60\n"
PAIRS = "2,0,1200\n2,1,30\n2,3,700\n3,0,5\n3,1,2500\n3,2,900\n3,3,60\n"


def labelled(header, first, second):
    return f"{header}{first},1200,30,0,700\n{second},5,2500,900,60\n"


SAME = {
    "npy": npy(COUNTS.astype(np.uint16)),
    "floats in Fortran's order": npy(np.asfortranarray(COUNTS, ">f4")),
    "steps": npy(STEPS),
    "with the dense layers": npy(np.vstack([0 * COUNTS, COUNTS])),
    "SGLang": json.dumps({"rank": 0, "logical_count": STEPS.tolist()}),
    "JSON lists in UTF-16": json.dumps(COUNTS.tolist(), indent=1).encode("utf-16"),
    "plain": PLAIN,
    "a spreadsheet": "\ufeffsep=;\r\nLoads of 3 May;;;\r\n;;;\r\n" + PLAIN.replace(",", ";"),
    "decimal commas": "1200,0;30,0;0,0;700,0\n5,0;2500,0;900,0;60,0",
    "savetxt": "# a b c d\n" + "\n".join(" ".join(f"{c:.18e}" for c in row) for row in COUNTS),
    "pandas": labelled(",0,1,2,3\n", 0, 1),
    "pandas, with floats for names": labelled(",0.0,1.0,2.0,3.0\n", 0, 1),
    "pandas without an index": "0,1,2,3\n" + PLAIN,
    "pandas twice": labelled(",Unnamed: 0,0,1,2,3\n", "0,0", "1,1"),
    "R": labelled('"V1","V2","V3","V4"\n', '"1"', '"2"'),
    "omni-infer": labelled(",ep_0,ep_1,ep_2,ep_3\n", "layer_0", "layer_1"),
    "an index and no header": labelled("", 0, 1),
    "layers in any order": "layer,0,1,2,3\n3,5,2500,900,60\n2,1200,30,0,700\n",
    "layers with no header": "3,5,2500,900,60\n2,1200,30,0,700\n",
    "experts in any order": "e1,e0,e3,e2\n30,1200,700,0\n2500,5,60,900\n",
    "steps in a column": labelled("step,layer,a,b,c,d\n0,2,0,0,0,0\n", "1,2", "1,3"),
    "totals": "Layer,0,1,2,3,Total\n2,1200,30,0,700,1930\n3,5,2500,900,60,3465\nTotal,1,1,1,1,4",
    "remarks": "host,e0,e1,e2,e3,remark\nhere,1200,30,0,700,warm\nthere,5,2500,900,60,\n",
    "thousands": '"1,200",30,0,700\n5,"2,500",900,60\n',
    "thousands with spaces": "1\xa0200;30;0;700\n5;2\xa0500;900;60\n",
    "thousands and decimals": '"1,200.0",30.0,0.0,700.0\n5.0,"2,500.0",900.0,60.0\n',
    "thousands beside a decimal comma": "1.200;30,0;0;700\n5;2.500;900;60\n",
    "three decimals": "1200;30.000;0;700.000\n5.000;2500;900;60\n",
    "pairs": "layer,expert,count\n" + PAIRS,
    "pairs in two steps": "layer_id,expert_id,tokens\n2,0,200\n" + PAIRS.replace("1200", "1000"),
}
REFUSED = {
    'torch.load(FILE, map_location="cpu")["logical_count"]': pickle.dumps({"logical_count": 1}),
    "is a pickle or an archive": b"PK\x03\x04 as torch.save writes",
    "holds pickled Python objects": npy(np.array([{}], object)),
    "the shape is [4, 2], but it must be [layers, experts]": npy(COUNTS.T),
    "holds 3 layers, but the model has 4 (2 with experts)": npy(np.ones((3, 4))),
    "the values are bool": npy(COUNTS > 0),
    "at [2, 0, 0]: -960 is no count": npy(STEPS * [[[1]], [[1]], [[-1]]]),
    "at [0, 2]: nan is no count": npy(np.where(COUNTS, COUNTS, np.nan)),
    "layer 2: all counts are 0, which means not recorded: choose --layer from 3": npy(
        COUNTS * [[0], [1]]
    ),
    "has no logical_count, only ['physical_count']": '{"physical_count": [[1]]}',
    "logical_count[1]: this list has 3 entries": '{"logical_count": [[1,2,3,4], [1,2,3]]}',
    "logical_count[0][1]: True is no count": '{"logical_count": [[1,true,3,4]]}',
    "logical_count: 'tensor(1)' is no list": '{"logical_count": "tensor(1)"}',
    "not a valid JSON file (Expecting ',' delimiter: line 1": '{"logical_count": [[1,2',
    "there are no rows of counts": "",
    "has '// note' above its JSON": '// note\n{"logical_count": [[1,2,3,4]]}',
    "line 1, column 2: '3o' is no count": PLAIN.replace("30", "3o"),
    "line 2, column 1: '-5' is no count": PLAIN.replace("5,", "-5,"),
    "line 1, column 3: an empty cell is no count": PLAIN.replace(",0,", ",,"),
    "line 2, column 3: 'n/a' is no count": "place,a,b,c,d\n0,5,n/a,7,8\n",
    "line 3: this row has 3 cells, but line 1 has 4": PLAIN + "1,2,3\n",
    "this row has 5 counts, but the model has 4 experts": labelled("", 17, 300),
    "line 2: this row has 5 counts": labelled("e0,e1,e2,e3,e4\n", 0, 1),
    "line 1, column 1: 1.200 may have decimals or thousands": "1.200;30;0;700\n5;2.500;900;60",
    "the layers are 1, 2, but the model's MoE layers are 2, 3": labelled("layer,a,b,c,d\n", 1, 2),
    "line 9, column 2: there is no expert 4": "layer,expert,count\n" + PAIRS + "3,4,1",
    "line 2, column 1: 'x' is no layer": "layer,expert,count\nx,0,1\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, model=MODEL):
        (tmp_path / "counts").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_counts(tmp_path / "counts", model)

    return read


@pytest.mark.parametrize("form", SAME)
def test_every_form_reads_the_same(read, form):
    counts = read(SAME[form])
    assert [counts.of_layer(layer).tolist() for layer in (2, 3)] == COUNTS.tolist()
    assert bool(counts.notes) == (form == "pandas without an index")


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(read, message):
    with refused(message) as raised:
        read(REFUSED[message]).of_layer(2)
    assert "counts'" in str(raised.value)


@pytest.mark.parametrize(
    "content",
    [
        npy(np.arange(1, 5)),
        "[1, 2, 3, 4]",
        "1,2,3,4",
        "0,1,2,3\n1,2,3,4",
        "1\n2\n3\n4",
        "count\n1\n2\n3\n4",
        "expert,load\n3,4\n2,3\n1,2\n0,1",
    ],
)
def test_one_layer_serves_any(read, content):
    assert [read(content).of_layer(layer).tolist() for layer in (2, 3)] == [[1, 2, 3, 4]] * 2


def test_a_table_may_hold_some_layers(read):
    counts = read("layer,expert,count\n" + PAIRS, replace(MODEL, moe_layers=()))
    assert counts.of_layer(3).tolist() == COUNTS[1].tolist()
    with refused(
        "layer 0: there are no counts, which means not recorded: choose --layer from 2, 3"
    ):
        counts.of_layer(0)


def test_experts_that_send_nothing_get_the_mean_unless_they_are_counted(read):
    model = replace(MODEL, copy_experts=1)
    assert read("1,3,5,7", model).of_layer(2).tolist() == [1, 3, 5, 7, 4]
    assert read("1,3,5,7,9", model).of_layer(2).tolist() == [1, 3, 5, 7, 9]


def test_steps_add_up_beyond_their_type():
    counts = read_counts(np.full((3, 2, 4), 2**31 - 1, np.int32), MODEL)
    assert counts.of_layer(2).tolist() == [3 * (2**31 - 1)] * 4


@pytest.mark.parametrize(("given", "message"), [([[1], [1, 2]], "ragged"), (3, "load is 3, but")])
def test_what_is_no_path_or_array_is_refused(given, message):
    with refused(message):
        counts_source(given)


def test_too_many_counts_are_refused_unread():
    with refused("the limit is 268,435,456"):
        read_counts(np.broadcast_to(1, (1 << 26, 2, 4)), MODEL)


@pytest.mark.parametrize("form", ["steps", "SGLang", "omni-infer"])
def test_damage(read, tmp_path, form):
    read(SAME[form])
    assert_survives_damage(tmp_path / "counts", lambda: read_counts(tmp_path / "counts", MODEL))
