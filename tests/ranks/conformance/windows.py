"""Windows and ordering. Expected values come from NumPy's own indexing."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.ranks.conformance.setups import Cases, neighbours

cases = Cases()
ALL = slice(None)
SHAPE = (6, 4, 5)
INDEXES = {
    "int": 2,
    "all": ALL,
    "slice": slice(1, 4),
    "step": slice(1, 6, 2),
    "array": np.array([5, 0, 3]),
    "element": (1, 2, 3),
    "column": (ALL, 1),
    "last_axis": (slice(2, 5), ALL, 4),
    "block": (slice(0, 6, 3), slice(1, 3), slice(0, 5, 2)),
    "array_and_slice": (np.array([4, 1]), slice(1, 4)),
    "array_and_int": (np.array([4, 1, 2]), 3, slice(2, 4)),
    "empty_slice": slice(3, 3),
    "empty_array": np.array([], np.int64),
}
DTYPES = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, "f2", "u1", "?", "c16", "i2,f4", ">i4"]


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


def numbers(owner):
    return np.arange(120, dtype=np.int32).reshape(SHAPE) + 1000 * owner


@cases.case
def ranks_know_their_place(setup):
    seen = setup.run(lambda rank: (rank.id, rank.size, tuple(rank.nodes)))
    assert seen == [(r, 4, setup.nodes) for r in range(4)]


@cases.case
def each_rank_has_its_own_args(setup):
    def program(rank, shared):
        shared.append(rank.id)
        rank.barrier()
        return shared

    original = [9]
    assert setup.run(program, original) == [[9, r] for r in range(4)]
    assert original == [9]


@cases.case
def borrowing_reads_without_letting_anyone_write(setup):
    def program(rank):
        window = rank.window("window", SHAPE, np.int32, fill=numbers(0))
        for index in INDEXES.values():
            with window.borrow(index) as rows:
                same(rows, np.asarray(numbers(0)[index]))
                assert not rows.flags.writeable
        return window.read(ALL)

    same(setup.run(program)[1], numbers(0))


@cases.case
def scatter_is_a_put_to_each_peer(setup):
    def program(rank):
        window = rank.window("window", (5, 3), ml_dtypes.bfloat16, fill=-1)
        data = (10 * rank.id + np.arange(12).reshape(4, 3)).astype(window.dtype)
        window.scatter([3, 2, 1, 0], [rank.id] * 4, data if rank.id else np.asfortranarray(data))
        window.scatter([], [], 0)
        for peers, rows in ([1, 1], [4, 4]), ([4], [0]), ([0], [5]), ([0, 1], [4]):
            with pytest.raises((ValueError, IndexError)):
                window.scatter(peers, rows, 0)
        rank.barrier()
        return window.read(ALL)[:, 1].tolist(), dict(rank.profile()[""].bytes_put)

    for rank, (column, sent) in enumerate(setup.run(program)):
        assert column == [*(10 * source + 3 * (3 - rank) + 1 for source in range(4)), -1]
        assert sent == dict.fromkeys(range(4), 6)


def index_selects_as_numpy_does(rank, index):
    left, right = neighbours(rank)
    window = rank.window("window", SHAPE, np.int32, fill=-1)
    expected = np.full(SHAPE, -1, np.int32)

    window.put(right, index, numbers(rank.id)[index])
    rank.barrier()
    expected[index] = numbers(left)[index]
    same(window.read(ALL), expected)
    same(window.read(index), expected[index])
    same(window.get(right, index), numbers(rank.id)[index])
    rank.barrier()

    window.write(index, numbers(7)[index])
    expected[index] = numbers(7)[index]
    same(window.read(ALL), expected)


for name, index in INDEXES.items():
    cases.program(index_selects_as_numpy_does, index, name=f"index_{name}")


@cases.program
def any_dtype_travels_bit_for_bit(rank):
    left, right = neighbours(rank)
    for number, dtype in enumerate(map(np.dtype, DTYPES)):
        bits = np.random.default_rng(number).integers(0, 256, (4, 3, 2 * dtype.itemsize), np.uint8)
        data = (bits % 2 if dtype.kind == "b" else bits).view(dtype)
        window = rank.window(f"window{number}", (3, 2), dtype)
        window.put(right, np.array([2, 0, 1]), data[rank.id][[2, 0, 1]])
        rank.barrier()
        assert window.read(ALL).dtype == dtype
        assert window.read(ALL).tobytes() == data[left].tobytes()
        assert window.get(right, ALL).tobytes() == data[rank.id].tobytes()


@cases.program
def large_reads_belong_to_the_caller(rank):
    data = np.arange(2 * 20_001, dtype=np.int32).reshape(2, -1)
    window = rank.window("window", data.shape, data.dtype)
    window.write(ALL, data)
    kept = window.read(np.array([1, 0]))
    window.write(ALL, -data)
    same(window.read(ALL), -data)
    same(kept, data[::-1])
    assert kept.flags.writeable
    assert kept.flags.c_contiguous


@cases.program
def windows_may_be_empty(rank):
    for shape in [(0, 4), (3, 0)]:
        window = rank.window(f"window{shape}", shape, np.float32)
        window.put(neighbours(rank)[1], ALL, np.empty(shape, np.float32))
        assert window.read(ALL).shape == window.get(0, ALL).shape == shape


@cases.program
def fill_comes_before_every_access(rank):
    window = rank.window("window", (2, 3), np.float32, fill=1.5)
    for peer in range(rank.size):
        same(window.get(peer, ALL), np.full((2, 3), 1.5, np.float32))


@cases.program
def data_broadcasts_and_may_be_strided(rank):
    _, right = neighbours(rank)
    window = rank.window("window", (6, 3), np.float32)
    square = np.arange(6, dtype=np.float32).reshape(3, 2).T
    window.put(right, slice(0, 2), 7)
    window.put(right, slice(2, 4), np.array([1, 2, 3], np.float32))
    window.put(right, slice(4, 6), square)
    rank.barrier()
    assert window.read(ALL).tolist() == [[7] * 3] * 2 + [[1, 2, 3]] * 2 + [[0, 2, 4], [1, 3, 5]]


@cases.program
def reads_are_copies_or_fill_out(rank):
    window = rank.window("window", SHAPE, np.int32)
    window.write(ALL, numbers(rank.id))
    window.read(ALL)[...] = 0
    rows = np.array([3, 3, 0])
    for out in np.empty((3, 4, 5), np.int32), np.empty((3, 4, 5), np.int32, order="F"):
        window.read(rows, out=out)
        same(out, numbers(rank.id)[rows])
    rank.barrier()
    for peer in range(rank.size):
        same(window.get(peer, rows), numbers(peer)[rows])


@cases.program
def data_may_be_reused_after_a_put(rank):
    window = rank.window("window", (rank.size, 50_000), np.int32)
    buffer = np.empty(50_000, np.int32)
    for peer in range(rank.size):
        buffer[:] = 10 * rank.id + peer
        window.put(peer, rank.id, buffer)
    buffer[:] = -1
    rank.barrier()
    assert (window.read(ALL) == 10 * np.arange(rank.size)[:, None] + rank.id).all()


def rounds_of_all_to_all(rank, send):
    """Two halves, so that a rank may run one round ahead."""
    window = rank.window("window", (2 * rank.size, 512), np.int64)
    arrived = rank.signal("arrived", 2)
    for turn in range(12):
        half = turn % 2
        for peer in range(rank.size):
            row = np.full(512, 100 * turn + rank.id)
            send(rank, window, arrived, peer, half * rank.size + rank.id, row, half)
        arrived.wait(half, "==", rank.size)
        arrived.write(half, 0)
        rows = window.read(slice(half * rank.size, (half + 1) * rank.size))
        assert (rows == 100 * turn + np.arange(rank.size)[:, None]).all()


def by_fence(rank, window, signal, peer, index, data, slot):
    window.put(peer, index, data, queue=3)
    rank.fence(queue=3)
    signal.add(peer, slot, queue=3)


def by_quiet(rank, window, signal, peer, index, data, slot):
    window.put(peer, index, data, queue=1)
    rank.quiet(queue=1)
    signal.fetch_add(peer, slot, 1)


def by_put_signal(rank, window, signal, peer, index, data, slot):
    window.put_signal(peer, index, data, signal, slot)


for send in by_fence, by_quiet, by_put_signal:
    cases.program(rounds_of_all_to_all, send, name=f"data_is_ordered_{send.__name__}")


@cases.program
def put_signal_can_set_and_signals_with_no_rows(rank):
    left, right = neighbours(rank)
    window, flags = rank.window("window", (1,), np.int8), rank.signal("flags", 2, initial=1)
    window.put_signal(right, 0, rank.id, flags, 0, 9, op="set")
    window.put_signal(right, slice(0, 0), np.empty(0, np.int8), flags, 1, 4)
    assert flags.wait(ALL, ">", 1).tolist() == [9, 5]
    assert window.read(0) == left


@cases.program
def a_fence_orders_two_puts(rank):
    window = rank.window("window", (64,), np.int32)
    for value in range(5):
        window.put(neighbours(rank)[1], ALL, value)
        rank.fence()
    rank.barrier()
    assert (window.read(ALL) == 4).all()


@cases.program
def a_local_write_needs_no_fence(rank):
    left, right = neighbours(rank)
    window, ready = rank.window("window", (1,), np.int32), rank.signal("ready", 1)
    window.write(0, rank.id + 50)
    ready.set(right, 0, 1)
    ready.wait(0, "==", 1)
    assert window.get(left, 0) == left + 50


@cases.program
def sync_waits_for_every_rank(rank):
    count = rank.signal("count", 1)
    for turn in range(1, 6):
        count.fetch_add(0, 0, 1)
        rank.sync()
        assert count.fetch_add(0, 0, 0) >= turn * rank.size


@cases.program
def a_rank_may_return_while_others_use_its_memory(rank):
    window, ready = rank.window("window", (1,), np.int32, fill=8), rank.signal("ready", 1)
    if rank.id == 3:
        window.put_signal(0, 0, 5, ready, 0)
    elif rank.id == 0:
        ready.wait(0, "==", 1)
        assert (window.read(0), window.get(3, 0), ready.fetch_add(3, 0, 1)) == (5, 8, 0)
