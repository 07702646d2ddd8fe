"""Hard cases in both directions. Each has one choice to make, which is right or wrong."""

import numpy as np
import pytest

import ranks
from tests.ranks.checker.labelled import Cases

cases = Cases()


def allocate(rank, shape=(4, 4)):
    return rank.window("w", shape, np.int32, fill=0), rank.signal("s", 4)


@cases.program(3, halves="", strides="", overlap="race", strides_meet="race")
def columns_of_one_row(rank, choice):
    window, _ = allocate(rank, (2, 12))
    parts = {
        "halves": (slice(6), slice(6, 12)),
        "strides": (slice(0, 12, 2), slice(1, 12, 4)),
        "overlap": (slice(7), slice(6, 12)),
        "strides_meet": (slice(1, 12, 3), slice(0, 12, 5)),
    }[choice]
    if rank.id:
        window.put(0, (1, parts[rank.id - 1]), 7)


@cases.program(2, apart="", together="race")
def third_axis(rank, choice):
    window, _ = allocate(rank, (2, 3, 4))
    window.put(0, ([1, 0], slice(rank.id, 3), rank.id if choice == "apart" else 2), 1)


@cases.program(3, quiet="", fence="race", relayed="")
def through_a_third_rank(rank, choice):
    window, signal = allocate(rank)
    if rank.id == 0 and choice == "relayed":
        window.put_signal(2, 0, 1, signal, 1)
    elif rank.id == 0:
        window.put(2, 0, 1)
        getattr(rank, choice)()
        signal.add(1, 0)
    elif (rank.id == 1) == (choice != "relayed"):
        signal.wait(int(choice == "relayed"), "==", 1)
        signal.add(3 - rank.id, 0)
    else:
        signal.wait(0, "==", 1)
        window.get(2, 0)


@cases.program(3, fetch_add="", read_then_add="race")
def claiming_rows(rank, choice):
    window, signal = allocate(rank)
    row = signal.fetch_add(0, 0, int(choice == "fetch_add"))
    signal.add(0, 0, int(choice != "fetch_add"))
    window.put_signal(0, row, rank.id, signal, 1)
    if rank.id == 0:
        signal.wait(1, "==", 3)
        window.read(slice(3))


@cases.program(3, quiet="", fence="error race")
def lock(rank, choice):
    window, signal = allocate(rank)
    while signal.compare_swap(0, 0, 0, 1):
        pass
    window.put(0, 0, window.get(0, 0) + 1)
    getattr(rank, choice)()
    signal.compare_swap(0, 0, 1, 0)
    rank.barrier()
    assert window.get(0, (0, 0)) == 3


@cases.program(2, read="", remote="", any="", heartbeat="", payload="race", never="deadlock")
def polling(rank, choice):
    window, signal = allocate(rank)
    if rank.id == 0:
        window.put(1, 0, 1)
        rank.fence()
        signal.add(1, 0, int(choice != "never"))
        return
    polls = {
        "remote": lambda: signal.fetch_add(1, 0, 0),
        "any": lambda: 0 in signal.wait_any([0, 1], ">=", [1, 0]),
        "heartbeat": lambda: signal.add(0, 3) or signal.read(0),
        "payload": lambda: window.read((0, 3)),
    }
    while not polls.get(choice, lambda: signal.read(0))():
        pass
    window.read(0)


@cases.program(2, few="error", forever="")
def giving_up_on_a_poll(rank, choice):
    _, signal = allocate(rank)
    signal.add(1 - rank.id, 0)
    tries = 0
    while not signal.read(0):
        tries += choice == "few"
        assert tries < 20


@cases.program(2, acknowledged="", unacknowledged="race", early="race")
def reusing_a_row(rank, choice):
    window, signal = allocate(rank)
    for n in range(1, 4):
        if rank.id == 0:
            signal.wait(1, ">=", 0 if choice == "unacknowledged" else n - 1)
            window.put_signal(1, 0, n, signal, 0)
            continue
        signal.wait(0, ">=", n)
        signal.add(0, 1, int(choice == "early"))
        window.read(0)
        signal.add(0, 1, int(choice != "early"))


@cases.program(2, after="", inside="race error")
def acknowledging_a_borrowed_row(rank, choice):
    window, signal = allocate(rank)
    if rank.id == 0:
        signal.wait(0, "==", 1)
        window.put(1, 0, 1)
        return
    with window.borrow(0):
        signal.add(0, 0, int(choice == "inside"))
    signal.add(0, 0, int(choice == "after"))


@cases.program(2, fence="", nothing="race", queues="race", barrier="", sync="race")
def two_puts(rank, choice):
    window, _ = allocate(rank)
    if rank.id == 0:
        window.put(1, 0, 1)
    if choice != "nothing":
        getattr(rank, choice, rank.fence)()
    if rank.id == (choice in ("barrier", "sync")):
        window.put(1, 0, 2, queue=int(choice == "queues"))


@cases.program(1, quiet="", fence="race")
def put_to_self(rank, choice):
    window, _ = allocate(rank)
    window.put(0, 0, 1)
    getattr(rank, choice)()
    window.read(0)


@cases.program(3, same="", different="signal-race", add="signal-race", add_of_zero="")
def two_setters(rank, choice):
    _, signal = allocate(rank)
    if rank.id == 1:
        signal.set(0, 0, 1)
    elif rank.id == 2 and choice.startswith("add"):
        signal.add(0, 0, int(choice == "add"))
    elif rank.id == 2:
        signal.set(0, 0, 1 + (choice == "different"))


@cases.program(2, failed_swap="signal-race", zero="signal-race", other_slot="")
def write_against_a_load(rank, choice):
    _, signal = allocate(rank)
    if rank.id == 0:
        signal.write(0, 0)
    elif choice == "zero":
        signal.add(0, 0, 0)
    else:
        signal.compare_swap(0, int(choice == "other_slot"), 5, 6)


@cases.program(3, add="", set="race")
def a_set_hides_what_came_before(rank, choice):
    window, signal = allocate(rank)
    if rank.id == 1:
        window.put(0, 0, 1)
        rank.fence()
        getattr(signal, choice)(0, 0, 1)
    elif rank.id == 2:
        getattr(signal, choice)(0, 0, 1)
    else:
        signal.wait(0, "==", 2 if choice == "add" else 1)
        window.read(0)


@cases.program(3, returned="", both="race")
def wait_any_observes_only_what_it_returns(rank, choice):
    window, signal = allocate(rank)
    if rank.id:
        window.put_signal(0, rank.id, 1, signal, rank.id)
    else:
        ready = signal.wait_any([1, 2], "==", 1)
        window.read(ready if choice == "returned" else [1, 2])


@cases.program(2, same_slot="", other_slot="deadlock")
def slots_land_on_their_own(rank, choice):
    _, signal = allocate(rank)
    if rank.id == 0:
        signal.add(1, [0, 1])
    else:
        signal.wait(0, "==", 1)
        signal.wait(2, "==", 1 - signal.read(int(choice == "other_slot")))


@cases.program(1, pieces="", gap="uninitialized")
def written_in_pieces(rank, choice):
    window = rank.window("w", (2, 4), np.int32)
    window.write((slice(2), slice(0, 4, 2)), 1)
    window.write((1, slice(1, 4 if choice == "pieces" else 3, 2)), 1)
    window.read((0, 2))
    window.read(1)


@cases.program(2, ordered="", unordered="overflow")
def down_and_up(rank, choice):
    signal = rank.signal("s", 1, np.uint8)
    signal.add(0, 0, 1)
    if choice == "ordered":
        rank.fence()
    signal.add(0, 0, -1)


@cases.program(2, barrier="", allocation="race")
def allocation_orders_nothing(rank, choice):
    window, _ = allocate(rank)
    window.write(0, 1)
    rank.barrier() if choice == "barrier" else rank.signal("more", 1)
    window.get(1 - rank.id, 0)


@cases.program(2, raises="error", returns="deadlock")
def a_peer_leaves(rank, choice):
    _, signal = allocate(rank)
    if rank.id:
        signal.wait(0, "==", 1)
    elif choice == "raises":
        raise SystemExit(3)


@pytest.mark.parametrize(
    ("call", "times", "ok"),
    [
        (lambda rank, window, signal: signal.read(0), 990, True),
        (lambda rank, window, signal: signal.read(0), 1100, False),
        (lambda rank, window, signal: signal.read(0) or rank.quiet(), 1100, False),
        (lambda rank, window, signal: signal.read(slice(None)), 500, True),
        (lambda rank, window, signal: signal.wait(0, ">=", 0), 1100, True),
        (lambda rank, window, signal: window.read(0), 1100, True),
    ],
)
def test_a_thousand_loads_in_a_row_are_a_deadlock(call, times, ok):
    def program(rank):
        handles = allocate(rank)
        for _ in range(times):
            call(rank, *handles)

    kinds = [finding.kind for finding in ranks.check(program, 1, schedules=2).findings]
    assert kinds == ([] if ok else ["deadlock"])


@pytest.mark.parametrize(("program", "size", "choice", "kinds"), cases.params)
@pytest.mark.parametrize("exhaustive", [False, True], ids=["sampled", "exhaustive"])
def test_verdict(program, size, choice, kinds, exhaustive):
    report = ranks.check(program, size, args=(choice,), exhaustive=exhaustive, schedules=48)
    assert {finding.kind for finding in report.findings} == kinds, report
