import csv
import io
import json
import os

import numpy as np
import pytest

import moecomm
from moecomm._model.model import Model
from tests.moecomm.files_support import assert_survives_damage, read_recording, refused

MODEL = Model(name="m", hidden=8, num_experts=16, top_k=2, width=8, layers=3, moe_layers=(1, 2))
IDS = {1: [[3, 9], [12, 0], [5, -1]], 2: [[1, 2], [7, 4], [15, 8]]}
SETTINGS = {"type": "meta", "layers_logged": [1, 2], "top_k": 2}
RECORDS = [
    {"layer": layer, "token_idx": token, "topk_ids": ids[token], "topk_weights": [0.6, 0.4]}
    for token in range(3)
    for layer, ids in IDS.items()
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(records, shown=str, **dialect):
    """As pandas writes it: an index, and floats in the columns that the settings leave empty."""
    text, names = io.StringIO(), ["", *SETTINGS, *RECORDS[0]]
    writer = csv.DictWriter(text, names, **dialect)
    writer.writeheader()
    writer.writerow({"": 0} | SETTINGS)
    for index, record in enumerate(records, 1):
        cells = {"": index, "layer": float(record["layer"]), "topk_ids": shown(record["topk_ids"])}
        writer.writerow(record | cells)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(text, layer=1, encoding="utf-8"):
        (tmp_path / "log").write_bytes(text.encode(encoding))
        return read_recording(tmp_path / "log", MODEL, layer)

    return read


FORMS = {
    "lines": lines(RECORDS),
    "settings": lines([SETTINGS, *RECORDS]),
    "long settings": lines([{"prompt": "x" * 9000}, *RECORDS]),
    "joined": lines([SETTINGS, *RECORDS[:2], SETTINGS, *RECORDS[2:]]).replace("\n", "\r\n\r\n"),
    "one list": json.dumps([SETTINGS, *RECORDS], indent=2),
    "batches": lines({"layer_id": layer, "topk_idx": ids} for layer, ids in IDS.items()),
    "moe layers from 0": lines(each | {"layer": each["layer"] - 1} for each in RECORDS),
    "names": lines(each | {"layer": f"model.layers.{each['layer']}.mlp"} for each in RECORDS),
    "pandas": table(RECORDS),
    "semicolons": "sep=;\nRouting\n\n" + table(RECORDS, delimiter=";"),
    "fenced": f"```csv\n{table(RECORDS)}```",
    "tabs": table(RECORDS, delimiter="\t"),
    "all quoted": table(RECORDS, quoting=csv.QUOTE_ALL),
    "joined tables": table(RECORDS[:2]) + table(RECORDS[2:]),
    "arrays": table(RECORDS, lambda ids: str(np.array(ids))),
    "floats": table(RECORDS, lambda ids: str(np.array(ids, float))),
    "numpy's numbers": table(RECORDS, lambda ids: str(list(np.array(ids)))),
    "tensors": table(RECORDS, lambda ids: f"tensor({ids}, device='cuda:0', dtype=torch.int32)"),
    "no brackets": table(RECORDS, lambda ids: str(ids)[1:-1]),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_every_form_gives_each_layers_ids(read, form, encoding):
    for layer, ids in IDS.items():
        found = read(FORMS[form], layer, encoding)
        assert (found.expert_ids.tolist(), found.layer, found.notes) == (ids, layer, ())


@pytest.mark.parametrize("form", [lines, table])
def test_warm_up_is_left_out_wherever_it_lies_but_a_short_run_is_not(read, form):
    warm_up = [RECORDS[0] | {"topk_ids": [0, 0]}] * 2000
    found = read(form([*warm_up, *RECORDS, *warm_up, *[RECORDS[0]] * 7]))
    assert found.expert_ids.tolist() == IDS[1] + IDS[1][:1] * 7
    assert found.notes == ("Identical rows left out as warm-up: 4,000 of 4,010.",)


def test_a_log_of_nothing_but_one_row_is_kept_with_a_note(read):
    found = read(lines([RECORDS[0]] * 100), layer=2)
    assert (len(found.expert_ids), found.layer) == (100, None)
    assert "only layer 1" in found.notes[0] and "all warm-up" in found.notes[1]


def test_another_models_settings_are_noted(read):
    assert "give 12 experts" in read(lines([{"num_experts": 12}, *RECORDS])).notes[0]


@pytest.mark.parametrize(
    ("form", "old", "new", "message"),
    [
        ("settings", "[12, 0]", "[12, 16]", "line 4: this token names expert 16"),
        ("settings", "[12, 0]", "[12, 12]", "line 4: this token names expert 12 twice"),
        ("settings", "[12, 0]", "[12, 0, 1]", "line 4: this token has 3 ids"),
        ("settings", "[12, 0]", "[12, 0.5]", "line 4: [12, 0.5] is no list of ids"),
        ("settings", "[12, 0]", "[12, true]", "line 4: [12, True] is no list of ids"),
        ("settings", "[12, 0]", f"[12, {2**70}]", "is no list of ids"),
        ("settings", "[12, 0]", "null", "line 4: this row has a layer, but no topk_ids"),
        ("settings", "[3, 9]", "null", "line 2: this row has a layer, but no topk_ids"),
        ("settings", "[12, 0]", "[12, ", "line 4: this is not whole JSON"),
        ("settings", '"layer": 2, "token_idx": 1', '"a": 1', "line 5: this row has no layer"),
        ("settings", '"layer": 2', '"layer": -2', "line 3: -2 is no layer"),
        ("settings", '"layer": 2', '"layer": 7', "the layers are 1, 7"),
        ("pandas", "[12, 0]", "[12, x]", "line 5: '[12, x]' is no list of ids"),
        ("pandas", '"[12, 0]"', "[12, 0]", "line 5: this row has 9 cells"),
        ("pandas", "[12, 0]", "[12, 1", "line 5: the list '[12, 1' is cut off"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(read, form, old, new, message):
    with refused(message):
        read(FORMS[form].replace(old, new))


@pytest.mark.parametrize("form", ["settings", "pandas"])
def test_damage_and_size(read, tmp_path, form):
    read(FORMS[form])
    assert_survives_damage(tmp_path / "log", lambda: read_recording(tmp_path / "log", MODEL, 1))
    read(FORMS[form] * 20)
    os.truncate(tmp_path / "log", 513 << 20)
    with refused("the limit for its kind is 512 MiB"):
        read_recording(tmp_path / "log", MODEL, 1)


def test_all_layers_of_a_log_are_planned_as_those_of_an_array(tmp_path):
    ids = np.random.default_rng(0).random((40, 24, 32)).argsort()[..., :8]
    rows = np.ndindex(ids.shape[:2])
    records = [{"layer": layer, "topk_ids": ids[token, layer].tolist()} for token, layer in rows]
    (tmp_path / "log").write_text(lines(records))
    logged, given = (moecomm.plan(routing=each, layer="all") for each in (tmp_path / "log", ids))
    assert logged.layers == given.layers
    (tmp_path / "log").write_text(lines(each for each in records if each["layer"] in (0, 5)))
    with refused("has no rows of layer 1: choose --layer from 0, 5"):
        moecomm.plan(routing=tmp_path / "log", layer="all")
