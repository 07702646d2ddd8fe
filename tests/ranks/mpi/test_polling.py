"""Programs that the simulator calls racy, or could not finish, but that MPI must still serve."""

import numpy as np
import pytest

import ranks

pytestmark = [pytest.mark.mpi, pytest.mark.timeout(100)]
layouts = pytest.mark.parametrize("ranks_per_node", [None, 2], ids=["one node", "two nodes"])
ALL = slice(None)


@pytest.mark.slow
@layouts
def test_writers_to_one_unit_never_mix_their_values(ranks_per_node):
    def program(rank):
        window = rank.window("window", (2, 1 << 17), np.int32, fill=0, atomic_bytes=1 << 19)
        done, values, torn = rank.signal("done", 1), set(), 0
        watched, turn = rank.signal("watched", 1), 0
        if rank.id:
            while turn < 20 or not watched.read(0):  # on busy cores the poller may start late
                window.put(0, ALL, 4 * turn + rank.id)
                turn += 1
            rank.fence()
            done.add(0, 0)
            return None
        is_last = False
        while not is_last:
            is_last = done.read(0) == 3
            seen = window.poll((ALL, slice(0, None, 1023)))
            torn += int((seen != seen[:, :1]).any())
            if len(values) == 1 and seen[0, 0] not in values:
                for peer in (1, 2, 3):
                    watched.set(peer, 0, 1)
            values.add(int(seen[0, 0]))
        return torn, len(values)

    torn, values = ranks.run(program, 4, backend="mpi", ranks_per_node=ranks_per_node)[0]
    assert torn == 0
    assert values > 1  # so the polls did run beside the puts


@pytest.mark.slow
@layouts
def test_long_puts_without_a_pause_do_not_starve_a_poller(ranks_per_node):
    def program(rank):
        window = rank.window("window", (4, 1 << 20), np.int8, fill=0, atomic_bytes=512)
        stop, row = rank.signal("stop", 1), np.ones(1 << 20, np.int8)
        while rank.id and not stop.read(0):
            window.put(0, rank.id, row)
        if rank.id == 0:
            window.wait((slice(1, 4), 0), "==", 1)
            polls = [window.poll(0).any() for _ in range(5)]
            for peer in (1, 2, 3):
                stop.set(peer, 0, 1)
            return polls

    assert ranks.run(program, 4, backend="mpi", ranks_per_node=ranks_per_node)[0] == [False] * 5


@pytest.mark.parametrize("ranks_per_node", [None, 1], ids=["one node", "two nodes"])
def test_a_loop_of_plain_reads_lets_other_cores_and_ranks_run(ranks_per_node):
    def program(rank):
        window, peer = rank.window("window", 5, np.int32, fill=0), 1 - rank.id

        def borrow(core, row):
            with window.borrow(row) as value:
                return int(value)

        def copy(core, row, peer=None):
            seen = core.scratch("seen", 1, np.int32)
            rank.copy(seen.at(0), window.at(row, peer=peer))
            rank.quiet()
            return seen.read(0)

        loads = [
            lambda core, row: window.read(row),
            lambda core, row: window.get(peer, row),
            borrow,
            copy,
            lambda core, row: copy(core, row, peer),
        ]

        def kernel(core):
            """Each waits for a later core of the other rank, which has not had a turn yet."""
            while core.index < 5 and not loads[core.index](core, core.index):
                pass
            if core.index:
                window.put(peer, core.index - 1, 1)
            return core.index

        return rank.launch(kernel, 6)

    results = ranks.run(program, 2, backend="mpi", ranks_per_node=ranks_per_node)
    assert results == [list(range(6))] * 2
