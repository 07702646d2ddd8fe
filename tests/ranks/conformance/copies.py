"""Places and copies. Expected values come from NumPy's own indexing."""

import ml_dtypes
import numpy as np
import pytest

from tests.ranks.conformance.setups import Cases, neighbours
from tests.ranks.conformance.windows import ALL, INDEXES, SHAPE, numbers, same

cases = Cases()


@cases.program
def every_index_in_every_direction(rank):
    left, right = neighbours(rank)
    source = rank.window("source", SHAPE, np.int32)
    target = rank.window("target", SHAPE, np.int32, fill=-1)
    source.write(ALL, numbers(rank.id))
    rank.barrier()
    directions = [(rank.id, None, None), (right, right, None), (left, None, right)]
    for index in INDEXES.values():
        for origin, read_from, written_to in directions:
            rank.copy(target.at(index, peer=written_to), source.at(index, peer=read_from))
            rank.barrier()
            expected = np.full(SHAPE, -1, np.int32)
            expected[index] = numbers(origin)[index]
            same(target.read(ALL), expected)
            target.write(ALL, -1)
            rank.barrier()


@cases.program
def via_combines_places_arrays_and_numbers(rank):
    _, right = neighbours(rank)
    x = rank.window("x", (2, 3), ml_dtypes.bfloat16)
    y = rank.window("y", (2, 3), np.float32, fill=0)
    x.write(ALL, rank.id + 1)
    rank.barrier()
    offsets = np.array([10, 20, 30], np.int8)

    def formula(own, theirs, offsets, factor):
        assert (own.shape, theirs.shape, offsets.dtype) == ((3,), (), np.int8)
        return (own.astype(np.float32) + theirs.astype(np.float32)) * factor + offsets

    rank.copy(y.at(ALL), x.at(0), x.at((1, 2), peer=right), offsets, 2, via=formula, queue=3)
    offsets[:] = 0  # it was taken at the call
    rank.quiet(3)
    total = 2 * (rank.id + right + 2)
    assert y.read(ALL).tolist() == [[total + 10, total + 20, total + 30]] * 2


@cases.program
def a_number_for_via_gets_the_dtype_of_dst_but_an_array_keeps_its_own(rank):
    codes = rank.window("codes", 1, np.int8, fill=8)

    def scaled(x, factor):
        return (x * factor).astype(np.int8)

    with pytest.raises(ValueError, match="give via an array"):
        rank.copy(codes.at(0), codes.at(0), 0.5, via=scaled)
    rank.copy(codes.at(0), codes.at(0), np.array(0.5), via=scaled)
    rank.quiet()
    assert codes.read(0) == 4


@cases.program
def a_source_may_be_a_value_or_overlap_the_destination(rank):
    window = rank.window("window", 5, np.int16, fill=np.arange(5, dtype=np.int16))
    rank.copy(window.at(slice(1, 5)), window.at(slice(0, 4)))
    rank.fence()
    rank.copy(window.at(0), 7)
    rank.fence()
    rank.copy(window.at(ALL), window.at(ALL), via=lambda x: np.negative(x, out=x))
    rank.quiet()
    assert window.read(ALL).tolist() == [-7, 0, -1, -2, -3]


@cases.program
def puts_and_updates_take_places(rank):
    left, right = neighbours(rank)
    own = rank.window("own", 3, np.int64)
    own.write(ALL, [rank.id + 1, 5, 6])
    inbox, signal = rank.window("inbox", 2, np.int64, fill=0), rank.signal("signal", 5, np.int8)
    inbox.put(right, 0, own.at(0))
    rank.fence()
    inbox.put_signal(right, 1, own.at(1), signal, 0, own.at(2))
    signal.add(right, [1, 1, 2], own.at(ALL))
    signal.set(right, slice(3, 5), own.at(0))
    signal.wait(0, "==", 6)
    assert inbox.read(ALL).tolist() == [left + 1, 5]
    rank.barrier()
    assert signal.read(ALL).tolist() == [6, left + 6, 6, left + 1, left + 1]


@cases.program
def a_signal_is_a_source(rank):
    left, right = neighbours(rank)
    counts = rank.signal("counts", 3, initial=[1, 2, 3])
    seen = rank.window("seen", (3, 2), np.int32, fill=0)
    counts.write(1, 10 * rank.id)
    rank.barrier()
    rank.copy(seen.at(0), counts.at([2, 1]))
    rank.copy(seen.at(1), counts.at(1, peer=left))
    rank.copy(seen.at(2), counts.at(slice(0, 2), peer=right), counts.at(1), via=np.add)
    counts.add(right, 0, counts.at(2), queue=1)
    rank.quiet()
    own = 10 * rank.id
    first, second, (racing, steady) = seen.read(ALL).tolist()
    assert (first, second, steady) == ([3, own], [10 * left] * 2, 10 * right + own)
    assert racing - own in (1, 4)
    assert counts.wait(0, ">", 1) == 4


@cases.program
def a_copy_from_a_signal_observes_it(rank):
    left, right = neighbours(rank)
    data, done = rank.window("data", 64, np.int32), rank.signal("done", 1)
    seen = rank.window("seen", 1, np.int32, fill=0)
    data.write(ALL, rank.id)
    done.add(rank.id, 0)
    while not seen.read(0):
        rank.copy(seen.at(0), done.at(0, peer=right))
        rank.quiet()
    same(data.get(right, ALL), np.full(64, right, np.int32))
    assert done.read(0, peer=left) in (0, 1)


@cases.case
def a_copy_loads_its_slots_at_one_moment(setup):
    def program(rank, rounds):
        counts, seen = rank.signal("counts", 200), rank.window("seen", 2, np.int32, fill=0)
        if rank.id == 3:
            for _ in range(rounds):
                for slot in (0, 199):
                    counts.add(0, slot)
                    rank.fence()
            return
        ends = counts.at([0, 199], peer=0)
        apart = (counts.at(199), counts.at(0)) if rank.id == 0 else None
        while seen.read(1) < rounds:
            if apart:
                rank.copy(seen.at(ALL), *apart, via=lambda last, first: np.stack([first, last]))
            else:
                rank.copy(seen.at(ALL), ends)
            rank.quiet()
            first, last = seen.read(ALL)
            assert first - last in (0, 1)

    setup.run(program, 10 if setup.backend == "sim" else 100)
