"""Which MPI calls the backend makes, where x86 and small windows would hide a wrong choice."""

import os

import numpy as np
import pytest

import ranks
from ranks._host.launcher import OPEN_MPI
from ranks._host.library import find_library

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(100)]


def run(program, **options):
    return ranks.run(program, 2, backend="mpi", **options)


def watcher():
    """Returns a function that, in a rank, lists every later call on a window and passes it on."""

    def watch():
        from ranks._mpi.link import MpiLink

        calls, open_window = [], MpiLink.open

        class Watched:
            def __init__(self, window):
                self.window = window

            def __getattr__(self, name):
                def call(*args):
                    calls.append((name, args))
                    return getattr(self.window, name)(*args)

                return call

        MpiLink.open = lambda link, window, data: open_window(link, Watched(window), data=data)
        return calls

    return watch


INDICES = [
    slice(None),
    3,
    slice(1, 7, 2),
    np.array([6, 0, 3]),
    (np.array([5, 2]), slice(1, 5, 3), slice(0, 9, 2)),
    (2, 4, slice(1, 8)),
    (slice(2, 5), 1),
]


@pytest.mark.parametrize("most", [4, 20, 200])
def test_transfers_between_nodes_are_split(most):
    watch, indices, shape = watcher(), INDICES, (7, 5, 9)

    def program(rank):
        from ranks._mpi import memory

        memory._MOST_BYTES_A_CALL, calls = most, watch()
        window = rank.window("window", shape, np.int32, fill=-1)
        twin, rng = np.full(shape, -1, np.int32), np.random.default_rng(0)
        for index in indices:
            twin[index] = rng.integers(1 << 30, size=twin[index].shape)
            window.put(1 - rank.id, index, twin[index])
            rank.barrier()
            np.testing.assert_array_equal(window.read(slice(None)), twin)
            np.testing.assert_array_equal(window.get(1 - rank.id, index), twin[index])
            rank.barrier()
        sizes = [(name, args[0][0].nbytes) for name, args in calls if name in ("Put", "Get")]
        return {name for name, _ in sizes}, max(size for _, size in sizes) <= most

    assert run(program, ranks_per_node=1) == [({"Put", "Get"}, True)] * 2


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_put_and_a_get_of_over_2_gib():
    if find_library().family != OPEN_MPI:
        pytest.skip("the limit is Open MPI's, and MPICH needs minutes for this on busy cores")
    rows, width = 2100, 1 << 20
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 6 * rows * width:
        pytest.skip("needs 13 GB of memory")

    def program(rank):
        window = rank.window("window", (rows, width), np.uint8)
        marks = (np.arange(rows) % 251 + 1).astype(np.uint8)[:, None]
        if rank.id == 0:
            window.put(1, slice(None), marks)
        rank.barrier()
        with window.borrow(slice(None)) as own:
            held = own if rank.id else window.get(1, slice(None))
            return all((row == mark).all() for row, mark in zip(held, marks, strict=True))

    assert run(program, ranks_per_node=1) == [True, True]


def test_a_read_is_ordered_before_the_next_signal():
    watch = watcher()

    def program(rank):
        calls = watch()
        window, done = rank.window("window", (4,), np.int32, fill=1), rank.signal("done", 1)

        def first_call_of_a_signal():
            calls.clear()
            done.add(1 - rank.id, 0)
            return calls[0][0]

        firsts = {"nothing": first_call_of_a_signal()}
        window.read(0)
        firsts["read"] = first_call_of_a_signal()
        window.get(1 - rank.id, 0)
        firsts["get"] = first_call_of_a_signal()
        with window.borrow(slice(None)) as rows:
            first_call_of_a_signal()
            rows.sum()
        firsts["borrow"] = first_call_of_a_signal()
        return firsts

    expected = {"nothing": "Accumulate", "read": "Sync", "get": "Sync", "borrow": "Sync"}
    assert run(program) == [expected] * 2


def test_compare_swap_beside_add_is_declared_and_loses_nothing():
    def program(rank):
        from mpi4py import MPI

        total, swaps = rank.signal("total", 1), 0
        for _ in range(2000):
            if rank.id:
                total.add(0, 0)
            else:
                seen = total.read(0)
                swaps += total.compare_swap(0, 0, seen, seen + 1) == seen
        rank.barrier()
        hints = dict(rank._backend.link.windows[-1].Get_info().items())
        if MPI.get_vendor()[0] == "MPICH":  # only it reports its own hint back
            assert hints["which_accumulate_ops"] == "cswap,sum,replace,no_op"
        return total.read(0) - swaps

    assert run(program)[0] == 2000
