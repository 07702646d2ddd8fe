"""The races that OpenSHMEM programs have: a context is a numbered queue, and a thread is a core."""

import itertools

import numpy as np

from tests.ranks.checker.labelled import Cases, allocate

cases = Cases()

# Each is done by another rank to element 0 of rank 0, with a local buffer of its own.
REMOTE = {
    "put": lambda m: (m.w.put(0, 0, m.w.at(1)), m.rank.quiet()),
    "put_nbi": lambda m: m.w.put(0, 0, m.w.at(1)),
    "put_signal": lambda m: m.w.put_signal(0, 0, m.w.at(1), m.s, 0),
    "strided_put": lambda m: m.w.put(0, slice(0, 4, 2), 1),
    "get": lambda m: m.w.get(0, 0),
    "get_nbi": lambda m: m.rank.copy(m.w.at(1), m.w.at(0, peer=0)),
}
LOCAL = {"load": lambda m, at: m.w.read(at), "store": lambda m, at: m.w.write(at, 1)}
READERS = {"get", "get_nbi", "load"}
PAIRS = {
    f"{first}_and_{second}": (first, second)
    for first, second in itertools.combinations_with_replacement([*REMOTE, *LOCAL], 2)
    if first in REMOTE
}


def access_in_turn(rank, choice, between):
    m, (first, second) = allocate(rank), PAIRS[choice]
    if rank.id == 1:
        REMOTE[first](m)
    between()
    if rank.id == 2 and second in REMOTE:
        REMOTE[second](m)
    elif rank.id == 0 and second in LOCAL:
        LOCAL[second](m, 0)


def verdicts(safe=()):
    return {
        name: "" if set(pair) <= READERS or pair[0] in safe else "race"
        for name, pair in PAIRS.items()
    }


@cases.program(3, **verdicts())
def conflict(rank, choice):
    access_in_turn(rank, choice, lambda: None)


@cases.program(3, **verdicts(safe=("put", "get")))
def conflict_across_a_sync(rank, choice):
    access_in_turn(rank, choice, rank.sync)


@cases.program(3, **verdicts(safe=REMOTE))
def conflict_across_a_barrier(rank, choice):
    access_in_turn(rank, choice, rank.barrier)


@cases.program(
    2,
    put_load="",
    put_store="race",
    put_put="",
    put_get="race",
    get_load="race",
    get_store="race",
    get_put="race",
    get_get="race",
    put_quiet_store="",
    get_quiet_load="",
    get_quiet_get="",
    put_fence_store="race",
    get_fence_load="race",
    get_fence_put="race",
    put_sync_store="race",
    get_barrier_load="",
)
def local_buffer(rank, choice):
    m = allocate(rank)
    steps = {
        "put": lambda n: m.w.put(1, n, m.w.at(3)),
        "get": lambda n: rank.copy(m.w.at(3), m.w.at(n, peer=1)),
        "load": lambda n: m.w.read(3),
        "store": lambda n: m.w.write(3, 1),
    }
    for number, word in enumerate(choice.split("_")):
        if word not in steps:
            getattr(rank, word)()
        elif rank.id == 0:
            steps[word](number)


ATOMICS = {
    "add": lambda s: s.add(0, 0),
    "fetch_add": lambda s: s.fetch_add(0, 0, 1),
    "swap": lambda s: s.compare_swap(0, 0, 0, 1),
    "fetch": lambda s: s.read(0, peer=0),
    "set": lambda s: s.set(0, 0, 1),
}


@cases.program(2, **dict.fromkeys(ATOMICS, "") | {"set": "signal-race"})
def atomic_and_an_add(rank, choice):
    ATOMICS[choice if rank.id else "add"](rank.signal("s", 1))


@cases.program(2, **dict.fromkeys(ATOMICS, "signal-race"))
def atomic_and_a_store(rank, choice):
    signal = rank.signal("s", 1)
    ATOMICS[choice](signal) if rank.id else signal.write(0, 0)


@cases.program(2, quiet="", fence="race", nothing="race")
def buffer_of_a_fetch_that_does_not_block(rank, choice):
    m = allocate(rank)
    rank.copy(m.w.at(0), m.s.at(0, peer=1 - rank.id))
    m.s.add(rank.id, 0, queue=1)
    if choice != "nothing":
        getattr(rank, choice)()
    m.w.read(0)


@cases.program(2, same="", default="race", other="race", barrier="")
def quiet_of_a_context(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        rank.copy(m.w.at(0), m.w.at(0, peer=1), queue=1)
        m.w.put(1, 1, 1, queue=1)
    if choice == "barrier":
        rank.barrier()
    else:
        rank.quiet({"same": 1, "default": 0, "other": 2}[choice])
        rank.sync()
    m.w.read(rank.id)


@cases.program(2, one_context="", two_contexts="race")
def fence_of_a_context(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.w.put(1, 0, m.w.at(0), queue=1)
        rank.fence(1)
        rank.fence(2)
        m.p.put(1, 0, 1, queue=1 if choice == "one_context" else 2)
    else:
        m.p.wait(0, "==", 1)
        m.w.read(0)


@cases.program(2, quiet="", no_quiet="race", get_in_flight="race", one_takes_no_lock="race")
def lock(rank, choice):
    m = allocate(rank)
    takes_it = rank.id or choice != "one_takes_no_lock"
    while takes_it and m.s.compare_swap(0, 0, 0, 1):
        rank.idle()
    m.w.put(0, 0, m.w.get(0, 0) + np.int32(1))
    if choice != "no_quiet":
        rank.quiet()
    if choice == "get_in_flight":
        rank.copy(m.w.at(1), m.w.at(0, peer=0))
    if takes_it:
        m.s.compare_swap(0, 0, 1, 0)


@cases.program(
    2, same_thread="", sections="race", meeting="", meeting_first="race", after_the_join=""
)
def threads_and_a_local_buffer(rank, choice):
    m = allocate(rank)

    def thread(core):
        if choice == "meeting_first":
            core.sync()
        if core.index == 0:
            rank.copy(m.w.at(0), m.w.at(0, peer=1))
            rank.quiet()
        if choice == "meeting":
            core.sync()
        if choice != "after_the_join" and core.index == (choice != "same_thread"):
            m.w.read(0)

    if rank.id == 0:
        rank.launch(thread, 2)
        m.w.read(0)


@cases.program(2, master="", other_thread="race", other_after_a_meeting="")
def threads_at_the_target(rank, choice):
    m = allocate(rank)

    def thread(core):
        if core.index == 0:
            rank.barrier()
        if choice == "other_after_a_meeting":
            core.sync()
        if core.index == (choice != "master"):
            m.w.read(0)

    if rank.id == 0:
        m.w.put(1, 0, 1)
        rank.barrier()
    else:
        rank.launch(thread, 2)


@cases.program(2, whoever_waited="", whoever_is_first="race")
def a_section_for_whichever_thread_comes_first(rank, choice):
    m = allocate(rank)

    def thread(core):
        if waits := m.s.fetch_add(1, 1, 1) == 0:
            m.s.wait(0, "==", 1)
        if waits if choice == "whoever_waited" else core.index == 0:
            m.w.read(0)

    if rank.id == 0:
        m.w.put_signal(1, 0, 1, m.s, 0)
    else:
        rank.launch(thread, 2)


@cases.program(2, shared_context="", own_contexts="race", each_quiets_its_own="")
def the_last_thread_signals(rank, choice):
    m = allocate(rank)

    def thread(core):
        context = 0 if choice == "shared_context" else core.index
        m.w.put(1, core.index, 1, queue=context)
        if choice == "each_quiets_its_own":
            rank.quiet(context)
        if m.s.fetch_add(0, 1, 1) == core.count - 1:
            rank.fence(context)
            m.s.add(1, 0, queue=context)

    if rank.id == 0:
        rank.launch(thread, 3)
    else:
        m.s.wait(0, "==", 1)
        m.w.read(slice(3))


@cases.program(4, within="", across="race", across_then_world="")
def teams_of_odd_and_even_ranks(rank, choice):
    m = allocate(rank)
    team = rank.team(range(rank.id % 2, 4, 2))
    m.w.put((rank.id + (2 if choice == "within" else 1)) % 4, 0, 1)
    rank.quiet()
    team.sync()
    if choice == "across_then_world":
        rank.sync()
    m.w.read(0)


test_verdict = cases.as_test()
