import cProfile
import itertools
import pstats
from dataclasses import replace

import numpy as np
import pytest

from moecomm._model.model import Model
from tests.moecomm.files_support import assert_survives_damage, read_recording, refused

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


@pytest.mark.parametrize("label", ["{}", "model.layers.{}.mlp", "Layer {}", "L{}"])
@pytest.mark.parametrize(
    "name", ["layer", "Layer Name", "block", "block_idx", "decoder_layer", "layerId", "module"]
)
def test_a_layer_column_by_any_of_its_names(read, name, label):
    rows = [f"{label.format(n % 2)},{n + 3},{n + 9}" for n in range(4)]
    text = "\n".join([f"{name},e0,e1", *rows])
    assert read(text, top_k=2, layer=1) == [[4, 10], [6, 12]]


@pytest.mark.parametrize("header", ["", "name,e0,e1\n"])
def test_a_layer_column_by_its_cells(read, header):
    text = "layers.0.mlp,3,9\nlayers.1.mlp,4,10\nlayers.0.mlp,5,11\nlayers.1.mlp,6,12"
    assert read(header + text, top_k=2, layer=1) == [[4, 10], [6, 12]]


@pytest.mark.parametrize(
    ("header", "note"),
    [
        ("stage,e0,e1", "The column 'stage' is not read: if it gives the layer, name it layer."),
        ("token_id,expert_a,expert_b", None),
        ("batch,first_expert,second_expert", None),
        ("prob,best,next", "The table's columns 'best', 'next' are taken for a token's ids."),
    ],
)
def test_a_guess_about_a_column_gets_a_note(tmp_path, header, note):
    (tmp_path / "r.csv").write_text(f"{header}\n0,3,9\n1,4,10\n0,5,11")
    found = read_recording(tmp_path / "r.csv", replace(MODEL, top_k=2), 0)
    assert found.expert_ids.tolist() == [[3, 9], [4, 10], [5, 11]]
    assert found.notes == ((note,) if note else ())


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
        ("Layer Name,a,b,c\nfirst,1,2,3\nlast,1,2,3", "column 1: 'first' is no layer"),
        ("block,a,b,c\n0,1,2,3\n70,1,2,3", "rename column 1 if it gives no layer"),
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


@pytest.mark.parametrize("top_k", [1, 2, 3, 8])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("token,k,expert", "{token},{k},{expert}"),
        ("Expert ID;Token ID;K", "{expert};{token};{k_from_1}"),
        (",token_idx,slot,expert_id,weight", "{row},{token},{k},{expert},0.5"),
        ("token,choice,expert_id", "{token},{k_from_1},{expert}"),
        ("token,k,eid", "{token},{k},{expert}"),
        ("tok,k,exp_id,expert_device", "{token},{k},{expert},{k}"),
        ("layer\tpos\ttoken\trank\tk\texpert", "0\t{token}\tthe\t{row}\t{k}\t{expert}"),
    ],
)
def test_pairs_are_read_by_their_names_in_any_order(read, top_k, header, row):
    rng = np.random.default_rng(0)
    ids = [rng.permutation(32)[:top_k].tolist() for _ in range(12)]
    lines = [
        row.format(row=token * top_k + k, token=token, k=k, k_from_1=k + 1, expert=expert)
        for token, experts in enumerate(ids)
        for k, expert in enumerate(experts)
    ]
    assert read("\n".join([header, *lines]), top_k=top_k) == ids
    if top_k > 1:
        assert read("\n".join([header, *rng.permutation(lines)]), top_k=top_k) == ids


@pytest.mark.parametrize(
    "text",
    [
        "token,expert\n0,7\n0,3\n1,-1\n1,5",
        "token,expert\n0,7\n0.0,3\n1,-1\n1.0,5",
        "token_id,expert\n9041,7\n9041,3\n13,-1\n13,5",
        "token,rank,expert\n0,3,7\n0,1,3\n1,0,-1\n1,2,5",
        "request,token,k,expert\nb,0,1,3\nb,0,0,7\na,0,0,-1\na,0,1,5",
        "moe_layer,token,expert\n0,0,7\n1,0,2\n0,0,3\n1,0,1\n0,1,-1\n0,1,5",
        "token,expert_rank,expert_id\n0,2,3\n0,1,7\n1,1,-1\n1,2,5",
        "expert,expert.1\n7,3\n-1,5",
        "token_idx,logical_expert_id,physical_expert_id\n0,7,9\n0,3,4\n1,-1,-1\n1,5,6",
        "token,local_expert,global_expert\n0,1,7\n0,0,3\n1,-1,-1\n1,2,5",
        "token,expert_id,expert_group\n0,7,1\n0,3,0\n1,-1,0\n1,5,1",
        "token,expert_id,expert_gpu\n0,7,1\n0,3,0\n1,-1,0\n1,5,1",
        "expert_0,expert_group_0,expert_1,expert_group_1\n7,1,3,0\n-1,0,5,1",
    ],
)
def test_other_tables_with_a_column_named_expert(read, text):
    assert read(text, top_k=2) == [[7, 3], [-1, 5]]


@pytest.mark.parametrize(
    ("top_k", "text", "message"),
    [
        (2, "token,k,expert\n0,0,7\n0,1,3\n1,0,5", "line 4: a row is one expert, and token '1'"),
        (1, "token,k,expert\n0,0,7\n0,1,3", "token '0' has 2, but the model chooses 1"),
        (2, "token,k,expert\n0,0,7\n0,0,3", "line 2, column 2: this token's k must be 0 to 1"),
        (2, "token,k,expert\n0,0,7\n0,1,7", "line 2: this token names expert 7 twice"),
        (2, "token,k,expert\n0,0,7\n0,1,x", "line 3, column 3: 'x' is no id"),
        (1, "token,slot,expert\n0,0,7\n0,1,3", "token '0' has 2, but the model chooses 1"),
        (2, "k,expert\n0,7\n1,3", "no column tells whose they are"),
        (2, "k,eid\n0,7\n1,3\n0,5\n1,9", "no column tells whose they are"),
        (2, "slot,target\n0,7\n1,3", "the columns 'slot', 'target' do not look like"),
        (2, "request,target\n4,7\n5,3", "do not look like one token's ids"),
        (2, "token,expert_id,expert_home\n4,7,1\n4,3,0", "do not look like one token's ids"),
        (2, "token,expert_id,expert_group\n0,7,1\n1,3,0", "token '0' has 1, but the model"),
        (1, "token,physical_expert_id\n0,7\n1,3", "'physical_expert_id' hold none"),
        (2, "layer_0,layer_1\n4,7\n5,3", "are of several layers or tokens"),
        (2, "layer0_expert0,layer1_expert0\n4,7\n5,3", "are of several layers or tokens"),
        (2, "expert,tokens\n3,20\n7,12", "no column tells whose they are"),
        (2, "expert_id,expert_load\n3,20\n7,12", "no column tells whose they are"),
        (2, "token,j,e\n0,0,7\n1,0,5\n0,1,3\n1,1,9", "column 2: this column looks like k"),
        (2, "0,7\n0,3\n1,5\n1,9\n2,4\n2,6", "column 1: this column looks like a token's number"),
        (3, "t,j,e\n" + "".join(f"{n // 3},{n % 3},9\n" for n in range(9)), "looks like a token's"),
    ],
)
def test_pairs_and_loads_are_never_taken_for_tokens(read, top_k, text, message):
    with refused(message):
        read(text, top_k=top_k)


@pytest.mark.parametrize(
    ("cells", "message"),
    [(3_000_000, "6,000,001 characters, but the limit is 1,048,576"), (16_384, "16,385 cells")],
)
@pytest.mark.parametrize("separator", ", ")
def test_a_long_line_is_refused_before_its_cells_are_read(read, cells, message, separator):
    text = (CLEAN + "1," * cells + "1").replace(",", separator)
    with cProfile.Profile() as profile, refused(f"line 4: this line has {message}"):
        read(text)
    assert pstats.Stats(profile).total_calls < 16_000


def test_short_rows_are_not_padded_without_limit(read):
    with refused("3,002 rows of 16,000 columns pass the limit"):
        read(2 * ("5," * 15_999 + "5\n") + 1000 * CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_damage(read, tmp_path, encoding):
    read('title\n,"a",b,c\n' + "".join(f"{n},{n},17,30\n" for n in range(9)), encoding)
    path = tmp_path / "r.csv"
    assert_survives_damage(path, lambda: read_recording(path, MODEL, 0), trials=400)


@pytest.mark.parametrize("other", ["second", "backup", "Runner-up", "fallback_id"])
def test_a_column_for_the_next_choice_makes_a_row_one_token(read, other):
    assert read(f"token,expert,{other}\n0,7,3\n1,2,5\n", top_k=2) == [[7, 3], [2, 5]]
    assert read(f"expert,{other}\n7,3\n2,5\n", top_k=2) == [[7, 3], [2, 5]]
