"""A rank's memory stays flat, however long a program goes on."""

import mmap
import platform

import numpy as np
import pytest

import ranks
from ranks._host.launcher import MPICH
from ranks._host.library import find_library
from scripts.soak.memory import Memory
from tests.ranks.mpi_support import two_nodes, under_mpiexec

pytestmark = [
    pytest.mark.mpi,
    pytest.mark.slow,
    pytest.mark.timeout(100),
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc for the heap's size"),
]

SLOTS = 256


def receive_an_early_message(peer):
    """MPI makes a pool when a message first comes before its receive, as a waiting peer's may.

    That takes 1 MiB within a machine and 24 KiB between machines, once, and is no growth.
    """
    from mpi4py import MPI  # starts MPI, so only in a rank

    sending = MPI.COMM_WORLD.Isend(bytes(4), peer)
    MPI.COMM_WORLD.Probe(peer)
    MPI.COMM_WORLD.Recv(bytearray(4), peer)
    sending.Wait()


def heap_growth(step, steps):
    for _ in range(600):  # fills the journal
        step()
    warm = Memory.now()
    for _ in range(steps):
        step()
    return Memory.now().since(warm).heap


def program(rank):
    counts, ones = rank.signal("counts", SLOTS), rank.signal("ones", SLOTS, initial=1)
    peer, rng = 1 - rank.id, np.random.default_rng(0)
    cells = rank.window("cells", SLOTS, np.int32, fill=1, atomic_bytes=4)

    def update():
        counts.add(peer, slice(0, 40), -1)
        counts.set(peer, slice(40, 120, 2), -1)

    def wait():
        """Ever different places, which always hold the same, and no `idle` to forget them."""
        places = np.sort(rng.permutation(SLOTS)[: SLOTS // 2])
        ones.wait(places, "==", 1)
        cells.wait(places, "==", 1)

    receive_an_early_message(peer)
    return {"updates": heap_growth(update, 1000), "waits": heap_growth(wait, 300)}


def test_many_updates_and_waits_take_no_memory():
    for growth in ranks.run(program, 2, backend="mpi"):
        assert max(growth.values()) < 64 << 10, growth


def puts_from_new_addresses(rank):
    window, row = rank.window("window", 1024, np.uint8), np.ones(1024, np.uint8)

    def heap_after_puts():
        gaps = []  # which keep the puts' copies apart
        for _ in range(200):
            window.put(1 - rank.id, slice(None), row)
            gaps.append(np.empty(1100, np.uint8))
        rank.barrier()
        gaps.clear()
        return Memory.now().heap

    receive_an_early_message(1 - rank.id)
    warm = heap_after_puts()
    growth = heap_after_puts() - warm
    assert growth < 16 << 10, growth


def test_puts_to_another_machine_take_no_memory():
    if find_library().family != MPICH:
        pytest.skip("only MPICH takes two loopback addresses for two machines")
    code = f"import ranks, {__name__} as t; ranks.run(t.puts_from_new_addresses, 2, backend='mpi')"
    job = under_mpiexec(2, "-c", code, **two_nodes("127.0.0.1,127.0.0.2"))
    assert job.returncode == 0, job.stderr


def unmaps(rank):
    def resident_after_unmaps(count):
        for _ in range(count):
            mmap.mmap(-1, 1 << 16).close()
        return Memory.now().resident

    warm = resident_after_unmaps(1000)
    growth = resident_after_unmaps(100_000) - warm  # UCX's notes of these would take 14 MB
    assert growth < 4 << 20, growth


def test_unmapped_memory_leaves_no_trace():
    ranks.run(unmaps, 1, backend="mpi")
    code = f"import ranks, {__name__} as t; ranks.run(t.unmaps, 1, backend='mpi')"
    job = under_mpiexec(1, "-c", code)
    assert job.returncode == 0, job.stderr
