"""Signals. Expected values are worked out by hand for four ranks."""

import numpy as np

from tests.ranks.conformance.setups import Cases, neighbours

cases = Cases()
ALL = slice(None)


def dtype_is_exact_over_its_range(rank, dtype):
    _, right = neighbours(rank)
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    signal = rank.signal("signal", 80, dtype, initial=high - 8)
    for peer in range(rank.size):
        signal.add(peer, ALL, 2)
    assert signal.wait(ALL, "==", high).tolist() == [high] * 80
    assert signal.read(ALL).dtype == dtype
    rank.barrier()
    signal.add(right, ALL, -1)
    rank.quiet()
    assert signal.fetch_add(right, 0, -2) == high - 1
    assert signal.compare_swap(right, 0, high - 3, low) == high - 3
    signal.set(right, 1, low + 1)
    rank.barrier()
    assert signal.read(ALL).tolist() == [low, low + 1] + [high - 1] * 78


for dtype in "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64":
    cases.program(dtype_is_exact_over_its_range, dtype, name=f"dtype_{dtype}")


@cases.program
def an_int_slot_gives_an_int(rank):
    signal = rank.signal("signal", 2, initial=3)
    seen = [
        signal.read(0),
        signal.wait(0, "==", 3),
        signal.fetch_add(rank.id, 0, 1),
        signal.compare_swap(rank.id, 1, 3, 4),
    ]
    assert seen == [3] * 4
    assert {type(value) for value in seen} == {int}
    assert signal.read(np.array([1])).tolist() == [4]


@cases.program
def slots_may_be_slices_arrays_or_empty(rank):
    _, right = neighbours(rank)
    signal, none = rank.signal("signal", 10), np.array([], np.int64)
    signal.add(right, slice(0, 6, 2), np.array([1, 2, 3], np.int32))
    signal.set(right, np.array([9, 1, 7]), np.array([4, 5, 6], np.int32))
    signal.add(right, none)
    signal.set(right, slice(4, 4), 1)
    signal.write(np.array([8, 3]), np.array([7, 8], np.int32))
    rank.barrier()
    assert signal.read(ALL).tolist() == [1, 5, 2, 8, 3, 0, 0, 6, 7, 4]
    assert signal.read(np.array([9, 2, 9])).tolist() == [4, 2, 4]
    assert signal.read(none).size == signal.wait(none, "==", 1).size == 0


@cases.program
def a_repeated_slot_adds_each_time(rank):
    signal = rank.signal("signal", 4)
    for peer in range(rank.size):
        signal.add(peer, np.array([3, 0, 3, 3]))
        signal.add(peer, np.array([1, 1]), np.array([5, -2], np.int32))
    rank.barrier()
    assert signal.read(ALL).tolist() == [4, 12, 0, 12]
    assert signal.fetch_add(rank.id, np.array([2, 0, 2]), 10).tolist() == [0, 4, 10]


@cases.program
def no_add_is_lost(rank):
    signal = rank.signal("signal", 5)
    for _ in range(100):
        signal.add(0, np.array([0, 4]))
        signal.add(0, 4)
    rank.barrier()
    assert signal.fetch_add(0, ALL, 0).tolist() == [400, 0, 0, 0, 800]


@cases.case
def fetch_add_hands_out_each_ticket_once(setup):
    def program(rank):
        tickets = rank.signal("tickets", 1)
        return [tickets.fetch_add(0, 0, 1) for _ in range(25)]

    assert sorted(np.concatenate(setup.run(program))) == list(range(100))


@cases.program
def compare_swap_makes_a_lock(rank):
    lock, total = rank.signal("lock", 1), rank.window("total", (1,), np.int64, fill=0)
    for _ in range(5):
        while lock.compare_swap(0, 0, 0, rank.id + 1) != 0:
            pass
        total.put(0, 0, int(total.get(0, 0)) + 1)
        rank.quiet()
        assert lock.compare_swap(0, 0, rank.id + 1, 0) == rank.id + 1
    rank.barrier()
    assert total.get(0, 0) == 20


@cases.program
def compare_swap_treats_each_slot_alone(rank):
    signal = rank.signal("signal", 3, initial=1)
    expected = np.array([1, 2, 1], np.int32)
    assert signal.compare_swap(neighbours(rank)[1], ALL, expected, 7).tolist() == [1, 1, 1]
    rank.barrier()
    assert signal.read(ALL).tolist() == [7, 1, 7]


@cases.program
def every_comparison_blocks_until_true(rank):
    signal = rank.signal("signal", 6, initial=5)
    waits = [("==", 6, 6), ("!=", 5, 4), ("<", 5, 4), ("<=", 4, 4), (">", 5, 6), (">=", 6, 6)]
    for slot, (cmp, value, released_by) in enumerate(waits):
        signal.set(neighbours(rank)[1], slot, released_by)
        assert signal.wait(slot, cmp, value) == released_by


@cases.program
def a_wait_takes_a_value_for_each_slot(rank):
    signal, wanted = rank.signal("signal", 3), np.array([8, 0, 4], np.int32)
    for peer in range(rank.size):
        signal.add(peer, ALL, wanted // 4)
    assert signal.wait(ALL, "==", wanted).tolist() == [8, 0, 4]


@cases.program
def wait_any_returns_the_true_slots_ascending(rank):
    _, right = neighbours(rank)
    signal = rank.signal("signal", 8)
    signal.add(right, 6)
    assert list(signal.wait_any(ALL, ">", 0)) == [6]
    rank.barrier()
    signal.add(right, np.array([2, 4]))
    rank.barrier()
    assert list(signal.wait_any(np.array([6, 5, 2]), "==", 1)) == [2, 6]


@cases.program
def polling_sees_an_update_and_its_data(rank):
    left, right = neighbours(rank)
    window, flag = rank.window("window", (1,), np.int32), rank.signal("flag", 1)
    window.put_signal(right, 0, rank.id, flag, 0)
    while flag.read(0) == 0:
        pass
    assert window.read(0) == left
