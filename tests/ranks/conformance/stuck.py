"""Deadlocks of cores, idle pollers and teams. None depends on the schedule, nor does its report."""

import inspect
import re

import numpy as np

from tests.ranks.conformance.endings import failure
from tests.ranks.conformance.setups import Cases

cases = Cases()


def reports(*lines):
    """Registers a program whose report has these lines. @n is the nth line after its `def`."""

    def register(program):
        source, start = inspect.getsourcelines(program)
        first = start + next(n for n, line in enumerate(source) if line.startswith("def "))

        def case(setup):
            message, _ = failure(setup, "deadlock", program)
            found = [line.strip() for line in message.splitlines()]
            for line in lines:
                expected = re.sub(r"@(\d+)", lambda n: f"stuck.py:{first + int(n[1])}", line)
                assert expected in found, f"{expected!r} is not in:\n{message}"

        cases[program.__name__] = case
        return program

    return register


@reports(
    "core 1 of rank 2 waits for flag[1] == 1, but it is 0 (@6, phase layer/receive)",
    "core 2 of rank 2 waits in core.sync() for cores 0 and 1 (@8, phase layer); core 0 returned",
    "ranks 0, 1 and 3 finished",
)
def cores_in_a_wait_and_a_sync(rank):
    flag = rank.signal("flag", 2)

    def kernel(core):
        if core.index == 1:
            with rank.phase("receive"):
                flag.wait(1, "==", 1)
        if core.index:
            core.sync()

    if rank.id == 2:
        with rank.phase("layer"):
            rank.launch(kernel, 3)


@reports(
    "rank 0 is idle after polling flag[1] on rank 3, but it stays 7 (@5)",
    "rank 1 is idle after polling window 'lines', which stays as it is (@7)",
    "rank 2 waits for row 1 != 0 in window 'lines', which stays as it is (@9)",
    "rank 3 finished",
)
def idle_pollers_and_a_wait_on_a_window(rank):
    flag = rank.signal("flag", 2, initial=7)
    lines = rank.window("lines", (2, 4), np.int32, fill=0, atomic_bytes=16)
    lines.put((rank.id + 1) % rank.size, 0, 1)
    while rank.id == 0 and flag.read(1, peer=3):
        rank.idle()
    while rank.id == 1 and not lines.poll(1).any():
        rank.idle()
    if rank.id == 2:
        lines.wait(1, "!=", 0)


@reports(
    "core 0 of rank 1 is idle after polling flag[0] on rank 1, but it stays 0 (@8)",
    "core 1 of rank 1 is idle after polling flag[1] on rank 1, but it stays 0 (@8)",
)
def cores_that_poll_by_copies_and_idle(rank):
    flag = rank.signal("flag", 2)

    def kernel(core):
        seen, pipe = core.scratch("seen", 1, np.int32, 0), core.pipe("MTE2")
        while not seen.read(0):
            rank.copy(seen.at(0), flag.at(core.index), queue=pipe)
            core.order(pipe, core.scalar)
            rank.idle()

    if rank.id == 1:
        rank.launch(kernel, 2)


@reports(
    "rank 0 waits in the making of the team of ranks 0 and 1, for rank 1 (@2)",
    "rank 1 waits in the making of the team of ranks 0, 1 and 2, for ranks 0 and 2 (@2)",
    "ranks 2 and 3 finished",
)
def ranks_that_make_different_teams(rank):
    if rank.id < 2:
        rank.team(range(rank.id + 2))


@reports(
    "rank 0 waits in sync or barrier of the team of ranks 0, 1 and 3, for ranks 1 and 3 (@4)",
    "rank 1 waits in a window or signal allocation of the team of ranks 0, 1 and 3, "
    "for ranks 0 and 3 (@6)",
    "core 0 of rank 2 waits in sync or barrier for ranks 0, 1 and 3 (@8)",
)
def members_in_different_collectives(rank):
    if rank.id != 2:
        team = rank.team([3, 0, 1])
    if rank.id == 0:
        team.barrier()
    elif rank.id == 1:
        team.signal("late", 1)
    elif rank.id == 2:
        rank.launch(lambda core: rank.sync(), 1)


@reports(
    "rank 3 waits for flag[0] == 2, but it is 1 (@8)",
    "added to by rank 1 (@6)",
)
def a_teams_signal_has_the_jobs_numbers_and_its_own_history(rank):
    rank.signal("flag", 1).add(3, 0)
    if rank.id % 2:
        team = rank.team([3, 1])
        flag = team.signal("flag", 1)
        if team.id:
            flag.add(0, 0)
        else:
            flag.wait(0, "==", 2)
