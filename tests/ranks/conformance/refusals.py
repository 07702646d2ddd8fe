"""Calls that are errors. Each must be refused where it is made, and change nothing."""

import numpy as np
import pytest

import ranks
from tests.ranks.conformance.setups import Cases

cases = Cases()
ALL = slice(None)
REFUSED = (ValueError, IndexError, TypeError)

BAD_INDEXES = {
    "negative": -1,
    "too_large": 4,
    "negative_in_array": np.array([0, -1]),
    "too_large_in_array": np.array([0, 4]),
    "slice_past_the_end": slice(2, 5),
    "slice_from_the_end": slice(-2, None),
    "negative_step": slice(3, 0, -1),
    "boolean": True,
    "boolean_array": np.array([True, False, True, False]),
    "float_array": np.array([0.0]),
}


def indexed_calls(window, signal, index):
    return [
        lambda: window.read(index),
        lambda: window.write(index, 1),
        lambda: window.put(3, index, 1),
        lambda: window.put(3, (0, index), 1),
        lambda: window.get(3, index),
        lambda: window.put_signal(3, index, 1, signal, 0),
        lambda: window.put_signal(3, 0, 1, signal, index),
        lambda: signal.add(3, index),
        lambda: signal.set(3, index, 1),
        lambda: signal.fetch_add(3, index, 1),
        lambda: signal.compare_swap(3, index, 0, 1),
        lambda: signal.read(index),
        lambda: signal.write(index, 1),
        lambda: signal.wait(index, "==", 0),
        lambda: signal.wait_any(index, "==", 0),
    ]


def peer_calls(window, signal, peer):
    return [
        lambda: window.put(peer, 0, 1),
        lambda: window.get(peer, 0),
        lambda: window.put_signal(peer, 0, 1, signal, 0),
        lambda: signal.add(peer, 0),
        lambda: signal.set(peer, 0, 1),
        lambda: signal.fetch_add(peer, 0, 1),
        lambda: signal.compare_swap(peer, 0, 0, 1),
    ]


def repeating_calls(window, signal, twice):
    return [
        lambda: window.put(3, twice, 1),
        lambda: window.write(twice, 1),
        lambda: window.put_signal(3, twice, 1, signal, 0),
        lambda: window.put_signal(3, 0, 1, signal, twice, op="set"),
        lambda: signal.set(3, twice, 1),
        lambda: signal.write(twice, 1),
    ]


def data_calls(window, signal, data):
    return [
        lambda: window.put(3, 0, data),
        lambda: window.write(0, data),
        lambda: window.put_signal(3, 0, data, signal, 0),
    ]


def option_calls(window, signal, _):
    return [
        lambda: signal.wait(0, "=", 0),
        lambda: signal.add(3, 0, queue=-1),
        lambda: window.put(3, 0, 1, queue=-1),
        lambda: window.put_signal(3, 0, 1, signal, 0, op="xor"),
    ]


def refuses(rank, calls, bad_values):
    window, signal = rank.window("window", (4, 4), np.float32, fill=0), rank.signal("signal", 4)
    for bad in bad_values:
        for call in calls(window, signal, bad):
            with pytest.raises(REFUSED):
                call()
    rank.barrier()
    assert not window.read(ALL).any()
    assert not signal.read(ALL).any()


for name, index in BAD_INDEXES.items():
    cases.program(refuses, indexed_calls, [index], name=f"index_{name}")
cases.program(refuses, peer_calls, [-1, 4], name="peer_out_of_range")
cases.program(refuses, repeating_calls, [np.array([1, 2, 1])], name="named_twice")
cases.program(refuses, data_calls, [np.ones(4), np.ones(4, np.int32)], name="another_dtype")
cases.program(refuses, data_calls, [np.ones(3, np.float32)], name="another_shape")
cases.program(refuses, option_calls, [None], name="unknown_option")


@cases.program
def name_used_twice(rank):
    rank.window("taken", (1,), np.int8)
    with pytest.raises(ValueError, match="taken"):
        rank.window("taken", (1,), np.int8)
    with pytest.raises(ValueError, match="taken"):
        rank.signal("taken", 1)


@cases.case
def allocations_that_differ(setup):
    def program(rank, odd_one):
        return odd_one(rank) if rank.id == 2 else rank.window("a", (2,), np.int32)

    for odd_one in (
        lambda rank: rank.window("b", (2,), np.int32),
        lambda rank: rank.window("a", (3,), np.int32),
        lambda rank: rank.window("a", (2,), np.int64),
        lambda rank: rank.window("a", (2,), np.int32, fill=0),
        lambda rank: rank.signal("a", 2),
    ):
        with pytest.raises(ranks.ProtocolError, match="rank 2 calls") as caught:
            setup.run(program, odd_one)
        assert [finding.kind for finding in caught.value.findings] == ["error"]
        assert isinstance(caught.value.__cause__, ValueError)
