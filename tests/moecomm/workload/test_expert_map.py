import json
from dataclasses import replace

import pytest

from moecomm._model.model import Model
from moecomm._workload.expert_map import write_expert_map
from tests.moecomm.files_support import assert_survives_damage, read_expert_map, refused

MODEL = Model(name="m", hidden=8, num_experts=4, top_k=2, width=8, layers=3, moe_layers=(1, 2))
PLACEMENT = ((0, 1, 3), (2, 3, 0))
PUBLISHED = """{"moe_layer_count": 1,
 "layer_list": [{"layer_id": 0, "device_count": 2,
                 "device_list": [{"device_id": 0, "device_expert": [0, 1, 3]},
                                 {"device_id": 1, "device_expert": [2, 3, 0]}]}]}"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "map.json"


def test_a_written_map_is_in_vllm_ascends_format(path):
    write_expert_map(path, [PLACEMENT])
    assert json.loads(path.read_text()) == json.loads(PUBLISHED)


@pytest.mark.parametrize("layer", [1, 2])
def test_a_written_map_serves_each_moe_layer(path, layer):
    write_expert_map(path, [PLACEMENT] * len(MODEL.moe_layers))
    assert json.loads(path.read_text())["moe_layer_count"] == 2
    assert read_expert_map(path, MODEL, layer, ranks=2) == PLACEMENT


def test_unequal_slots_are_not_written(path):
    with refused("add --spare auto"):
        write_expert_map(path, [((0, 1), (2,))])
    assert not path.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layer", [1, 2])
def test_one_layer_serves_any(path, encoding, layer):
    path.write_text(PUBLISHED.replace("3]", "3.0]"), encoding, newline="\r\n")
    assert read_expert_map(path, MODEL, layer, ranks=2) == PLACEMENT


def test_position_counts_and_not_the_ids(path):
    first, second = (json.loads(PUBLISHED)["layer_list"][0] for _ in range(2))
    second["device_list"].reverse()
    path.write_text(json.dumps({"layer_list": [first, second]}))
    assert read_expert_map(path, MODEL, 1, ranks=2) == PLACEMENT
    assert read_expert_map(path, MODEL, 2, ranks=2) == PLACEMENT[::-1]
    with refused("holds 2 layers, but the model has 5"):
        read_expert_map(path, replace(MODEL, layers=5, moe_layers=()), 1, ranks=2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[2, 3, 0]", "[2, 4, 0]", "device_list[1].device_expert[1]: 4 is no expert"),
        ("[2, 3, 0]", "[2, true, 0]", "True is no expert"),
        ("[2, 3, 0]", "[2, 1.5, 0]", "1.5 is no expert"),
        ("[2, 3, 0]", "[2, NaN, 0]", "nan is no expert"),
        ("[2, 3, 0]", "[2, 3]", "has 2 slots and the first has 3"),
        ("[2, 3, 0]", "[1, 3, 0]", "no device holds expert 2"),
        ('count": 2', 'count": 3', "device_count is 3, but device_list has 2"),
        ("layer_list", "layers", "top level: layer_list is missing"),
    ],
)
def test_a_bad_map_is_refused_with_the_place(path, old, new, message):
    path.write_text(PUBLISHED.replace(old, new))
    with refused(message):
        read_expert_map(path, MODEL, 1, ranks=2)


def test_a_map_for_other_ranks_is_refused(path):
    path.write_text(PUBLISHED)
    with refused("use -n 2"):
        read_expert_map(path, MODEL, 1, ranks=4)


def test_damage(path):
    path.write_text(PUBLISHED)
    assert_survives_damage(path, lambda: read_expert_map(path, MODEL, 1, ranks=2))
