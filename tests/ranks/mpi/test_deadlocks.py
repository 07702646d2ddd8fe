"""Where a deadlock does not depend on the schedule, MPI's report is the simulator's."""

import pytest

import ranks
from tests.marks import first_quick

pytestmark = pytest.mark.mpi


def report(program, backend):
    with pytest.raises(ranks.ProtocolError) as caught:
        ranks.run(program, 4, backend=backend)
    (finding,) = caught.value.findings
    return finding.message


def absentees(rank):
    flag = rank.signal("flag", 3, initial=[1, 0, 0])
    if rank.id == 0:
        rank.sync()
    elif rank.id == 1:
        rank.window("late", 1, "int8")
    elif rank.id == 2:
        flag.wait(slice(None), ">=", 1)


def dropped_in_the_second_round(rank):
    flag = rank.signal("flag", 2)
    for senders in ((1, 2, 3), (1, 3)):
        for sender in senders:
            if rank.id == sender:
                flag.add(0, 1)
            rank.barrier()
        if rank.id == 0:
            with rank.phase("combine"):
                flag.wait(1, "==", 3)
            flag.write(1, 0)
        if len(senders) == 3:
            rank.barrier()


def passed_and_erased(rank):
    flag = rank.signal("flag", 2)
    if rank.id == 0:
        flag.fetch_add(2, 0, 1)
        flag.compare_swap(2, 0, 1, 2)
        flag.set(3, 1, 1)
    rank.barrier()
    if rank.id == 3:
        flag.write(1, 0)
    if rank.id:
        flag.wait_any(slice(None), "==", 1)


@pytest.mark.parametrize(
    ("program", "phrases"),
    first_quick(
        [
            (
                absentees,
                ["sync or barrier for ranks 1, 2 and 3", "allocation for ranks 0, 2 and 3"],
            ),
            (
                dropped_in_the_second_round,
                ["by ranks 1 and 3, last by rank 3", "rank 2 finished with"],
            ),
            (passed_and_erased, ["it passed 1: rank 0's compare_swap", "erased: rank 3's write"]),
        ]
    ),
)
def test_the_report_is_the_simulators(program, phrases):
    message = report(program, "mpi")
    assert message == report(program, "sim")
    assert all(phrase in message for phrase in phrases)


def test_a_rank_whose_update_is_forgotten_is_not_called_silent():
    def program(rank):
        flag = rank.signal("flag", 2)
        if rank.id == 1:
            for slot in [0] + [1] * 600:
                flag.add(0, slot)
        elif rank.id == 0:
            flag.wait(0, "==", 2)

    assert report(program, "mpi").splitlines()[1:] == [
        "    older updates are not remembered",
        "  ranks 1, 2 and 3 finished",
    ]
