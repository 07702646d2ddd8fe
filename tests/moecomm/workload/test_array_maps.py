import json
import pickle

import numpy as np
import pytest

import moecomm
from moecomm._model.model import Model
from tests.moecomm.files_support import assert_survives_damage, read_expert_map, refused

MODEL = Model(name="m", hidden=64, num_experts=4, top_k=2, width=8, layers=3, moe_layers=(1, 2))
KEY = "physical_to_logical_map"
SLOTS = [[0, 1, 2, 3, 0, 1], [3, 0, 0, 1, 2, 3], [2, 1, 0, 3, 1, 2]]  # the dense layer too
MARKS = np.array([[[1, 0, 0, 1], [1, 1, 1, 0]], [[0, 1, 1, 0], [0, 0, 0, 1]]])


@pytest.fixture
def saved(tmp_path):
    def saved(value):
        with (tmp_path / "map").open("wb") as file:
            if isinstance(value, np.ndarray):
                np.save(file, value)
            else:
                file.write(value if isinstance(value, bytes) else json.dumps(value).encode())
        return tmp_path / "map"

    return saved


@pytest.mark.parametrize(
    "value", [{KEY: SLOTS}, {KEY: SLOTS[1:]}, SLOTS, SLOTS[1], np.array(SLOTS), np.float32(SLOTS)]
)
def test_ranks_take_sglangs_slots_in_order(saved, value):
    assert read_expert_map(saved(value), MODEL, 1, ranks=2) == ((3, 0, 0), (1, 2, 3))
    assert read_expert_map(saved(value), MODEL, 1, ranks=4, shared_ranks=1)[1] == (0, 1)


@pytest.mark.parametrize("dtype", [np.int32, bool, float])
def test_omni_infers_marks_may_be_uneven(saved, dtype):
    path = saved(np.asfortranarray(MARKS, dtype))
    assert read_expert_map(path, MODEL, 1, ranks=2) == ((0, 3), (1, 2))
    assert read_expert_map(path, MODEL, 2, ranks=2) == ((0, 1, 2), (3,))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({KEY: [[0, 1, 2, 4]]}, f"{KEY}[0][3]: 4 is no expert"),
        ({KEY: [[0, 1, 2, "3"]]}, "'3' is no expert"),
        ({KEY: [[0, 1, 2, 2]]}, "no device holds expert 3"),
        ({KEY: [[0, 1, 2, 3, 0]]}, "5 slots do not divide over 2 ranks"),
        ({KEY: [[0], 1, [2]]}, f"{KEY}[1]: 1 is no list"),
        ({KEY: None}, "None is no map"),
        ({KEY: SLOTS * 2}, "holds 6 layers"),
        ({"logical_count": SLOTS}, "use --load"),
        (MARKS * 2, "[0, 0, 0]: 2 is neither 0 nor 1"),
        (MARKS[:, :, :3], "must be [ranks, layers, 4]"),
        (MARKS[[0, 1, 1]], "use -n 3"),
        (MARKS[[0, 0]], "no device holds expert 1"),
        (MARKS[None], "give numbers, as SGLang's"),
        (np.array([{}]), "never loaded"),
        (pickle.dumps(SLOTS), f'torch.load(FILE, map_location="cpu")["{KEY}"]'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_map_is_refused_with_the_place(saved, value, message):
    with refused(message):
        read_expert_map(saved(value), MODEL, 1, ranks=2)


def test_a_huge_array_is_refused_unread(tmp_path):
    np.lib.format.open_memmap(tmp_path / "map.npy", "w+", bool, (1 << 26, 2, 4))
    with refused("the limit is 268,435,456"):
        read_expert_map(tmp_path / "map.npy", MODEL, 1, ranks=2)


@pytest.mark.parametrize("value", [{KEY: SLOTS}, MARKS])
def test_damage(saved, value):
    path = saved(value)
    assert_survives_damage(path, lambda: read_expert_map(path, MODEL, 1, ranks=2))


@pytest.mark.parametrize("value", [{KEY: [SLOTS[1]]}, MARKS[:, 1:]], ids=["twice", "uneven"])
@pytest.mark.parametrize("protocol", ["counter", "dedup"])
def test_such_a_map_runs_and_moves_what_was_planned(saved, value, protocol):
    same = {"model": MODEL, "ranks": 2, "tokens": 8, "routing": "uniform", "protocol": protocol}
    run = moecomm.run(**same, placement=saved(value), backend="sim")
    assert run.verified
    assert run.dispatch.matrix == moecomm.plan(**same, placement=saved(value)).dispatch.matrix


def test_the_buffer_is_for_the_layer_with_the_most_slots_though_another_is_slower(saved):
    marks = np.array([[[1, 1, 0, 0], [1, 1, 1, 0]], [[0, 0, 1, 1], [0, 1, 1, 1]]])
    same = {"model": MODEL, "ranks": 2, "routing": np.array([[[0, 1], [1, 2]]] * 64)}
    plans = [moecomm.plan(**same, placement=saved(marks), layer=each) for each in ("all", 1, 2)]
    assert plans[0].layer == 1
    assert plans[0].window_bytes == plans[2].window_bytes > plans[1].window_bytes
