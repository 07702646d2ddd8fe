"""Files that could crash a parser, draw a warning from it or take it far too long."""

import base64
import cProfile
import io
import json
import pstats
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import moecomm
from moecomm._plan.topology_file import load_topology
from moecomm._workload.counts import read_counts
from moecomm._workload.tensors import read_input
from tests.moecomm.files_support import npy, read_expert_map, read_recording, refused

pytestmark = pytest.mark.filterwarnings("error")

MODEL = moecomm.Model(name="m", hidden=8, num_experts=4, top_k=2, width=8, layers=1)
SIGNALLING_NAN = np.full((1, 4), 0x7F800001, np.uint32).view(np.float32)


def routing(file, model=MODEL):
    return read_recording(file, model, 0).expert_ids.tolist()


def load(file):
    return read_counts(file, MODEL).of_layer(0).tolist()


def placement(file):
    return read_expert_map(file, MODEL, 0, ranks=2)


def tokens(file):
    return read_input(file, MODEL)


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def topology(file):
    return load_topology(str(file))


def header(dtype, shape):
    text = f"{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}}}\n"
    return b"\x93NUMPY\1\0" + len(text).to_bytes(2, "little") + text.encode()


def events(*arrays):
    parts = [{"id": "a", "routed_experts": base64.b64encode(each).decode()} for each in arrays]
    return json.dumps(parts)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "f").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "f"

    return save


IDS = npy(np.array([[3, 1]], np.int32))
FIELDS = npy(np.zeros((1, 2), [("a" * 2000, "i4")]))
WIDE = "1,2" + ",x" * 2000 + "\n"
REFUSED = {
    "text among ids": (routing, f'[[{"1," * 5000}"{"a" * 5000}"]]', "not all numbers"),
    "claimed size": (routing, events(header("<i8", (1 << 24, 2))), "not a valid base64 .npy"),
    "empty values": (routing, events(*[header("|V0", (1 << 25, 2))] * 2), "not a valid base64"),
    "records, then ids": (routing, events(FIELDS, IDS), "not all numbers"),
    "NaN id": (routing, npy(SIGNALLING_NAN[:, :2]), "token 0 has nan"),
    "NaN id, then ids": (routing, events(npy(SIGNALLING_NAN[:, :2]), IDS), "token 0 has nan"),
    "deep place": (routing, '{"choices":' * 130 + '{"routed_experts":7}' + "}" * 130, "shape is"),
    "escape in a header": (routing, header(r"\d", (1, 2)), "not a valid dtype"),
    "size overflows": (load, header("<i4", (1 << 62, 4)), "too big"),
    "NaN count": (load, npy(SIGNALLING_NAN), "nan is no count"),
    "widest float": (load, npy(np.full(4, np.finfo(np.longdouble).max)), "is no count"),
    "deep counts": (load, "[" * 500 + "]" * 500, "nested 499 deep"),
    "records as counts": (load, FIELDS, "not numbers"),
    "records as a map": (placement, FIELDS, "give numbers"),
    "sparse routing": (routing, WIDE * 2 + "1,2\n" * 2000 + WIDE, "rows lack 4,000,000 cells"),
    "long name": (tokens, npz(**{"a" * 5000: 0}), "has no hidden_states"),
    "deep key": (topology, "a." * 3000 + "a = 1", "a key of over 100 parts"),
    "deep table": (topology, "[" + "\"a\" . 'b' . " * 100 + "c]", "a key of over 100 parts"),
}


@pytest.mark.parametrize(("read", "content", "message"), REFUSED.values(), ids=REFUSED)
def test_it_is_refused_in_a_short_line_and_little_memory(saved, read, content, message):
    file = saved(content)
    tracemalloc.start()
    try:
        with refused(message) as raised:
            read(file)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(str(raised.value)) < len(str(file)) + 300
    assert peak_bytes < 16 << 20


def test_a_header_from_python_2_is_read(saved):
    content = header("|i1", "(1L, 2L)") + b"\3\1"
    assert routing(saved(content)) == routing(saved(events(content))) == [[3, 1]]


def test_float16_ids_suit_a_model_with_more_experts_than_float16_holds(saved):
    file = saved(npy(np.array([[3, 1]], np.float16)))
    assert routing(file, replace(MODEL, num_experts=65_536)) == [[3, 1]]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
def test_base64_holds_any_form_of_npy(saved, version, order):
    ids = [[3, 1], [2, 0], [0, 1]]
    assert routing(saved(events(npy(np.array(ids, ">i2", order=order), version)))) == ids


def test_a_map_of_devices_has_the_limit_on_slots(saved):
    devices = [{"device_expert": [0, 1, 2, 3] * 256}] * 1025
    file = saved(json.dumps({"layer_list": [{"device_list": devices}]}))
    with refused("there are 1,049,600 slots: the limit is 1,048,576"):
        read_expert_map(file, MODEL, 0, ranks=1025)


@pytest.mark.parametrize(
    "start",
    ["[[", '{"layer_list": [{"device_list": [{"device_expert": ['],
    ids=["slots", "devices"],
)
def test_a_map_with_far_too_many_slots_is_refused_before_it_is_parsed(saved, start):
    with refused("too many slots: the limit is 1,048,576"):
        placement(saved(start + "0," * 1_100_000 + "no JSON"))


@pytest.mark.parametrize(
    ("last", "message"),
    [("1" * 1_048_577, "1,048,577 characters"), ("," * 16_384, "16,385 cells")],
    ids=["characters", "cells"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_long_last_line_is_refused_before_the_rows_above_are_read(saved, last, message, newline):
    file = saved(f"1,2{newline}" * 100_000 + last)
    with cProfile.Profile() as profile, refused(f"line 100001: this line has {message}"):
        routing(file)
    assert pstats.Stats(profile).total_calls < 100_000


# The csv module gives up at this line, so any other message shows that it was never reached.
UNREADABLE = '"' + "x" * 200_000


@pytest.mark.parametrize(
    ("rows", "message"),
    [(2000, "its rows lack 4,000,000"), (20_000, "20,002 rows of 2,002 columns pass the limit")],
)
def test_a_ragged_table_is_refused_from_its_first_rows(saved, rows, message):
    with refused(message):
        routing(saved(WIDE * 2 + "1,2\n" * rows + UNREADABLE))
    with refused("this is no table"):
        routing(saved("1,2\n" * 100 + UNREADABLE))


@pytest.mark.parametrize("filler", ["\n", "# a comment\n"])
def test_lines_that_are_no_rows_do_not_make_a_table_ragged(saved, filler):
    text = "e0,e1" + ",remark" * 200 + "\n" + ("1,2" + ",x" * 200 + "\n") * 70 + filler * 10_000
    assert routing(saved(text)) == [[1, 2]] * 70


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_table_that_is_mostly_words_shows_its_separator(saved, separator):
    text = "model,host,prompt,word,e0,e1\n" + "m,a,my prompt,the,3,1\n" * 2 + "# the end\n"
    assert routing(saved(text.replace(",", separator))) == [[3, 1]] * 2


def test_counts_need_none_of_the_columns_that_their_rows_lack(saved):
    assert load(saved("expert,count" + ",a" * 2000 + "\n1,2" * 2000)) == [0, 4000, 0, 0]


def test_too_many_timings_are_refused_before_the_rest_is_read(saved):
    columns = "phase,ranks,ranks_per_node,tokens,hidden,experts,top_k,once_per,row_bytes,time_us"
    with refused("has too many rows of 'f', since a fit's limit is 10,000"):
        moecomm.fit(saved(columns + "\ndispatch,no number" * 11_000 + "\n" + UNREADABLE))


@pytest.mark.parametrize(
    ("layers", "message"),
    [(10**12, "but the limit is 4,096"), (10**30, "but the limit is"), ("3", "a whole number")],
)
def test_a_model_checks_its_layers_before_it_lists_them(layers, message):
    with refused(message):
        replace(MODEL, layers=layers, moe_layers=())
