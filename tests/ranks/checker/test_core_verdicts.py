"""Cores, copies, flags and the queues that cores share: each fault, and its nearest clean twin."""

import contextlib

import numpy as np

from tests.ranks.checker.labelled import Cases, allocate, kit

cases = Cases()
ALL = slice(None)


# Program order is a core's


@cases.kernel(2, apart="", both_read="", same="race", synced="", synced_too_soon="race")
def two_cores(k, choice):
    if choice == "synced_too_soon" or (choice == "synced" and k.core.index):
        k.core.sync()
    if k.core.index or choice == "both_read":
        k.w.read(int(choice == "apart"))
    else:
        k.w.write(0, 1)
    if choice == "synced" and not k.core.index:
        k.core.sync()


@cases.program(1, written="", quieted="", in_flight="race")
def work_before_a_launch(rank, choice):
    m = allocate(rank)
    if choice == "written":
        m.w.write(0, 1)
    else:
        m.w.put(0, 0, 1)
    if choice == "quieted":
        rank.quiet()
    rank.launch(lambda core: m.w.read(0), 2)


@cases.program(1, written="", on_a_pipe="", numbered="race", numbered_and_quieted="")
def work_of_one_launch_in_the_next(rank, choice):
    m = allocate(rank)

    def produce(core):
        if choice == "written":
            m.w.write(core.index, 1)
        else:
            m.w.put(0, core.index, 1, queue=core.pipe("A") if choice == "on_a_pipe" else 0)

    rank.launch(produce, 2)
    if choice == "numbered_and_quieted":
        rank.quiet()
    rank.launch(lambda core: m.w.read(1 - core.index), 2)


@cases.program(2, after_the_launch="", from_core_0="race", from_core_0_after_sync="")
def who_speaks_for_the_rank(rank, choice):
    m = allocate(rank)

    def kernel(core):
        m.w.write(core.index, 1)
        if choice == "from_core_0_after_sync":
            core.sync()
        if core.index == 0 and choice != "after_the_launch":
            m.s.add(1, 0)

    if rank.id == 0:
        rank.launch(kernel, 2)
        if choice == "after_the_launch":
            m.s.add(1, 0)
    else:
        m.s.wait(0, "==", 1)
        m.w.get(0, ALL)


@cases.program(2, each_waits="", one_waits="race", one_waits_then_sync="")
def who_listens_for_the_rank(rank, choice):
    m = allocate(rank)

    def kernel(core):
        if core.index == 0 or choice == "each_waits":
            m.s.wait(0, "==", 1)
        if choice == "one_waits_then_sync":
            core.sync()
        m.w.read(0)

    if rank.id:
        m.w.put_signal(0, 0, 1, m.s, 0)
    else:
        rank.launch(kernel, 2)


@cases.kernel(3, all_call="", one_returns="deadlock", one_calls_twice="deadlock")
def meeting_of_cores(k, choice):
    calls = {"all_call": 1, "one_returns": 0, "one_calls_twice": 2}[choice]
    for _ in range(calls if k.core.index == 2 else 1):
        k.core.sync()


@cases.kernel(2, two_syncs="", one_sync="race")
def buffer_used_again_across_cores(k, choice):
    for turn in range(2):
        k.w.write(k.core.index, turn)
        k.core.sync()
        k.w.read(1 - k.core.index)
        if choice == "two_syncs":
            k.core.sync()


@cases.program(1, written="", fresh="uninitialized")
def scratch_does_not_outlive_its_launch(rank, choice):
    def kernel(core, is_first):
        scratch = core.scratch("t", 1, np.int32)
        if is_first or choice == "written":
            scratch.write(0, 1)
        scratch.read(0)

    for is_first in (True, False):
        rank.launch(kernel, 2, args=(is_first,))


# A copy is one event


@cases.kernel(1, before="", after="race", after_quiet="", read_after="", of_an_array="")
def source_of_a_copy(k, choice):
    data = np.ones(1, np.int32)
    if choice == "before":
        k.t.write(0, 1)
    k.rank.copy(k.w.at(slice(1)), data if choice == "of_an_array" else k.t.at(0), queue=k.a)
    data[0] = 2
    if choice == "after_quiet":
        k.rank.quiet(k.a)
    if choice == "read_after":
        k.t.read(0)
    elif choice != "before":
        k.t.write(0, 1)
    k.rank.quiet(k.a)
    assert choice != "of_an_array" or k.w.read(0) == 1


@cases.kernel(1, read_before="", read_after="race", beside="")
def target_of_a_copy(k, choice):
    if choice == "read_before":
        k.t.read(0)
    k.rank.copy(k.t.at(0), k.w.at(0), queue=k.a)
    if choice != "read_before":
        k.t.read(int(choice == "beside"))


@cases.kernel(1, first="race", second="race", neither="")
def each_source_of_via_is_read(k, choice):
    k.rank.copy(k.t.at(0), k.t.at(1), k.t.at(2), via=np.add, queue=k.a)
    k.t.write({"first": 1, "second": 2, "neither": 3}[choice], 1)


@cases.kernel(1, in_place="", shifted="")
def a_copy_does_not_race_with_itself(k, choice):
    k.t.write(ALL, np.arange(4, dtype=np.int32))
    source = slice(3) if choice == "shifted" else slice(1, 4)
    k.rank.copy(k.t.at(slice(1, 4)), k.t.at(source), via=np.negative, queue=k.a)
    k.rank.quiet(k.a)
    assert k.t.read(ALL).tolist() == ([0, 0, -1, -2] if choice == "shifted" else [0, -1, -2, -3])


@cases.kernel(1, 2, put="race", put_signal="race", add="race", set="race", completed="")
def data_that_is_a_place(k, choice):
    place = k.t.at(0)
    if choice == "put":
        k.w.put(1, 0, place, queue=k.a)
    elif choice == "put_signal":
        k.w.put_signal(1, 0, 5, k.s, 0, place, queue=k.a)
    else:
        (k.s.set if choice == "set" else k.s.add)(1, 0, place, queue=k.a)
    if choice == "completed":
        k.core.order(k.a, k.core.scalar)
    k.t.write(0, 1)


@cases.program(2, acknowledged="", fenced="race")
def an_acknowledgement_frees_the_source(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.w.put_signal(1, 0, m.w.at(0), m.s, 0)
        if choice == "acknowledged":
            m.s.wait(0, "==", 1)
        rank.fence()
        m.w.write(0, 2)
    else:
        m.s.wait(0, "==", 1)
        m.s.add(0, 0)


@cases.program(1, all_of_it="", half_of_it="uninitialized", by_an_earlier_copy="")
def copy_of_what_was_never_written(rank, choice):
    m = allocate(rank)

    def kernel(core):
        row, pipe = core.scratch("row", 4, np.int32), core.pipe("A")
        if choice == "by_an_earlier_copy":
            rank.copy(row.at(ALL), 1, queue=pipe)
            core.order(pipe, pipe)
        else:
            row.write(ALL if choice == "all_of_it" else slice(2), 1)
        rank.copy(m.w.at(ALL), row.at(ALL), queue=pipe)

    rank.launch(kernel, 1)


@cases.kernel(1, right="", other_dtype="error", other_shape="error", raises="error")
def result_of_via(k, choice):
    via = {
        "right": lambda row: row.sum(dtype=np.int32),
        "other_dtype": lambda row: row / 2,
        "other_shape": lambda row: row[:3],
        "raises": lambda row: row[9],
    }[choice]
    k.rank.copy(k.w.at(ALL), k.t.at(ALL), via=via, queue=k.a)


# Operations on one queue are unordered


@cases.kernel(1, nothing="race", barrier="", fence="", quiet="", other_barrier="race")
def two_copies_on_one_pipe(k, choice):
    k.rank.copy(k.t.at(0), 1, queue=k.a)
    if choice.endswith("barrier"):
        k.core.order(*[k.a if choice == "barrier" else k.b] * 2)
    elif choice != "nothing":
        getattr(k.rank, choice)(k.a)
    k.rank.copy(k.t.at(1), k.t.at(0), queue=k.a)


@cases.kernel(1, 2, fence="race", barrier="")
def a_fence_orders_by_the_rank_written_to(k, choice):
    k.rank.copy(k.t.at(0), 1, queue=k.a)
    k.rank.fence(k.a) if choice == "fence" else k.core.order(k.a, k.a)
    k.w.put(1, 0, k.t.at(0), queue=k.a)


@cases.kernel(1, 2, from_a_peer="race", from_itself="", from_a_peers_signal="race", quiet="")
def a_fence_does_not_cover_a_get(k, choice):
    array = k.s if choice == "from_a_peers_signal" else k.w
    k.rank.copy(k.t.at(0), array.at(0, peer=int(choice != "from_itself")), queue=k.a)
    (k.rank.quiet if choice == "quiet" else k.rank.fence)(k.a)
    k.rank.copy(k.t.at(1), k.t.at(0), queue=k.a)


@cases.kernel(1, 2, after_a_put="race", after_a_local_copy="race", quiet="")
def a_fence_does_not_hold_back_a_get(k, choice):
    if choice == "after_a_local_copy":
        k.rank.copy(k.t.at(0), 1, queue=k.a)
    else:
        k.w.put(1, 0, 1, queue=k.a)
    (k.rank.quiet if choice == "quiet" else k.rank.fence)(k.a)
    k.rank.copy(k.t.at(0), k.w.at(0, peer=1), queue=k.a)


@cases.program(2, quiet="", fence="race")
def telling_a_peer_that_its_buffer_is_free(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        rank.copy(m.w.at(0), m.w.at(0, peer=1))
        getattr(rank, choice)()
        m.s.add(1, 0)
    else:
        m.s.wait(0, "==", 1)
        m.w.write(0, 1)


@cases.kernel(1, same="", other_pipe="race", numbered="race")
def a_quiet_completes_one_queue(k, choice):
    k.rank.copy(k.t.at(0), 1, queue=k.a)
    k.rank.quiet({"same": k.core.pipe("A"), "other_pipe": k.b, "numbered": 0}[choice])
    k.t.read(0)


# Flags


@cases.kernel(1, right="", set_early="race", wait_late="race", reversed="race", third_pipe="race")
def where_a_flag_stands(k, choice):
    ends = {"reversed": (k.b, k.a), "third_pipe": (k.a, k.c)}.get(choice, (k.a, k.b))
    steps = [
        lambda: k.rank.copy(k.t.at(0), k.w.at(0), queue=k.a),
        lambda: k.core.set_flag(*ends),
        lambda: k.core.wait_flag(*ends),
        lambda: k.rank.copy(k.w.at(1), k.t.at(0), queue=k.b),
    ]
    for number in {"set_early": (1, 0, 2, 3), "wait_late": (0, 1, 3, 2)}.get(choice, range(4)):
        steps[number]()


@cases.kernel(1, 3, flag="", fence="race")
def a_set_follows_puts_to_every_peer(k, choice):
    for peer in (1, 2):
        k.w.put(peer, 0, k.t.at(peer), queue=k.a)
    k.core.order(k.a, k.a) if choice == "flag" else k.rank.fence(k.a)
    k.rank.copy(k.t.at(ALL), 1, queue=k.a)


@cases.kernel(1, in_turn="", backwards="race", set_before_the_wait="race")
def through_a_pipe_with_no_work(k, choice):
    k.rank.copy(k.t.at(0), 1, queue=k.a)
    if choice == "set_before_the_wait":
        k.core.set_flag(k.a, k.b)
        k.core.set_flag(k.b, k.c)
        k.core.wait_flag(k.a, k.b)
        k.core.wait_flag(k.b, k.c)
    else:
        for ends in [(k.a, k.b), (k.b, k.c)][:: 1 if choice == "in_turn" else -1]:
            k.core.order(*ends)
    k.rank.copy(k.t.at(0), 2, queue=k.c)


@cases.kernel(1, on_dst="", on_src="race", later_on_dst="")
def a_set_holds_nothing_back(k, choice):
    k.rank.copy(k.t.at(0), 1, queue=k.a)
    k.core.order(k.a, k.b)
    if choice == "later_on_dst":
        k.rank.copy(k.t.at(1), 1, queue=k.b)
    k.rank.copy(k.t.at(0), 2, queue=k.a if choice == "on_src" else k.b)


@cases.kernel(1, scalar="", pipe="race", pipe_then_quiet="", from_scalar="race", barrier="race")
def only_a_wait_of_the_scalar_blocks(k, choice):
    k.rank.copy(k.t.at(0), 1, queue=k.a)
    ends = {"scalar": (k.a, k.core.scalar), "from_scalar": (k.core.scalar, k.a)}
    k.core.order(*(ends | {"barrier": (k.a, k.a)}).get(choice, (k.a, k.b)))
    if choice == "pipe_then_quiet":
        k.rank.quiet(k.b)
    k.t.read(0)


@cases.kernel(1, before_the_set="", after_the_set="race")
def the_scalar_waits_only_for_what_the_set_follows(k, choice):
    k.rank.copy(k.t.at(0), 1, queue=k.a)
    k.core.set_flag(k.a, k.core.scalar)
    k.rank.copy(k.t.at(1), 1, queue=k.a)
    k.core.wait_flag(k.a, k.core.scalar)
    k.t.read(int(choice == "after_the_set"))


@cases.kernel(1, pipe="", numbered="race")
def a_flag_holds_back_no_numbered_queue(k, choice):
    k.rank.copy(k.w.at(0), 1, queue=k.a)
    k.core.order(k.a, k.b)
    k.rank.copy(k.w.at(0), 2, queue=k.b if choice == "pipe" else 0)


@cases.kernel(1, right="", ids_crossed="race", none_back="race")
def double_buffering(k, choice):
    core, guarded = k.core, choice != "none_back"
    for half in (0, 1) if guarded else ():
        core.set_flag(k.b, k.a, half)
    for row in range(4):
        half = row % 2
        if guarded:
            core.wait_flag(k.b, k.a, half)
        k.rank.copy(
            k.t.at(1 - half if choice == "ids_crossed" and row > 1 else half), row, queue=k.a
        )
        core.order(k.a, k.b)
        k.rank.copy(k.w.at(row), k.t.at(half), queue=k.b)
        if guarded:
            core.set_flag(k.b, k.a, half)
    for half in (0, 1) if guarded else ():
        core.wait_flag(k.b, k.a, half)


@cases.program(2, flag="", none="race", set_by_the_core="race")
def a_flag_carries_data_to_a_signal(rank, choice):
    m = allocate(rank)

    def kernel(core):
        k = kit(m, core)
        m.w.put(1, 0, 1, queue=k.a)
        if choice != "none":
            core.order(k.a, k.b)
        m.s.fetch_add(1, 0, 1) if choice == "set_by_the_core" else m.s.add(1, 0, queue=k.b)

    if rank.id == 0:
        rank.launch(kernel, 1)
    else:
        m.s.wait(0, "==", 1)
        m.w.read(0)


# Sets and waits alternate


@cases.kernel(1, sw="", swsw="", ssw="flag", sww="flag", w="flag", s="flag", ws="flag", sow="")
def turns_of_a_flag(k, choice):
    calls = {"s": k.core.set_flag, "w": k.core.wait_flag, "o": k.core.order}
    for letter in choice:
        calls[letter](k.a, k.b)


@cases.kernel(1, same="", other_id="flag", other_src="flag", other_dst="flag", reversed="flag")
def name_of_a_flag(k, choice):
    k.core.set_flag(k.a, k.b, 1)
    names = {"other_id": (k.a, k.b, 0), "other_src": (k.c, k.b, 1), "other_dst": (k.a, k.c, 1)}
    k.core.wait_flag(*(names | {"reversed": (k.b, k.a, 1)}).get(choice, (k.a, k.b, 1)))


@cases.kernel(2, each_its_own="", across_cores="flag")
def flags_belong_to_a_core(k, choice):
    if choice == "each_its_own" or k.core.index == 0:
        k.core.set_flag(k.a, k.b)
    k.core.sync()
    if choice == "each_its_own" or k.core.index == 1:
        k.core.wait_flag(k.a, k.b)


@cases.kernel(1, second_set="flag", lone_wait="flag race", second_wait="flag race")
def the_run_goes_on_after_a_flag_finding(k, choice):
    if choice != "lone_wait":
        k.core.set_flag(k.a, k.core.scalar)
    if choice == "second_wait":
        k.core.wait_flag(k.a, k.core.scalar)
    k.rank.copy(k.t.at(0), 1, queue=k.a)
    if choice == "second_set":
        k.core.set_flag(k.a, k.core.scalar)
    k.core.wait_flag(k.a, k.core.scalar)
    k.t.read(0)


@cases.kernel(2, always="", only_if_it_is_first="flag")
def a_flag_left_set_on_one_path(k, choice):
    k.core.set_flag(k.a, k.b)
    if k.s.fetch_add(0, 0, 1) == k.core.index or choice == "always":
        k.core.wait_flag(k.a, k.b)


# Pipes belong to a core, and numbered queues to the rank


@cases.kernel(1, 2, pipe="", source="race", target="race", quieted="", no_scratch="", fenced="race")
def scratch_is_freed_at_the_return(k, choice):
    places = [k.w.at(0, peer=1), k.w.at(0) if choice == "no_scratch" else k.t.at(0)]
    k.rank.copy(*places[:: -1 if choice == "target" else 1], queue=k.a if choice == "pipe" else 0)
    if choice in ("quieted", "fenced"):
        (k.rank.quiet if choice == "quieted" else k.rank.fence)()


@cases.kernel(1, written="race", unwritten="race uninitialized")
def freeing_scratch_gives_it_no_value(k, choice):
    row = k.core.scratch("row", 1, np.int32, fill=0 if choice == "written" else None)
    k.w.put(0, 0, row.at(0))


@cases.kernel(2, waits_for_the_quiet="", returns_at_once="race")
def another_core_completes_the_copy_of_scratch(k, choice):
    if k.core.index == 0:
        k.w.put(0, 0, k.t.at(0))
    k.core.sync()
    if k.core.index == 1:
        k.rank.quiet()
    if choice == "waits_for_the_quiet":
        k.core.sync()


@cases.kernel(2, numbered="", pipe_of_that_name="race", no_quiet="race", drained_first="")
def a_quiet_after_a_meeting_of_cores(k, choice):
    queue = k.a if choice in ("pipe_of_that_name", "drained_first") else 0
    if k.core.index == 0:
        k.w.put(0, 0, 1, queue=queue)
        if choice == "drained_first":
            k.rank.quiet(queue)
    k.core.sync()
    if k.core.index == 1:
        if choice != "no_quiet":
            k.rank.quiet(queue)
        k.w.read(0)


@cases.kernel(2, after="", before="race")
def a_quiet_covers_only_what_happens_before_it(k, choice):
    if k.core.index == 0:
        k.w.put(0, 0, 1)
    elif choice == "before":
        k.rank.quiet()
    k.core.sync()
    if k.core.index == 1 and choice == "after":
        k.rank.quiet()
    k.core.sync()
    k.w.read(0)


@cases.program(2, through_a_peer="", told_too_soon="race")
def happens_before_may_pass_through_another_rank(rank, choice):
    m = allocate(rank)

    def kernel(core):
        if core.index == 0:
            steps = [lambda: m.w.put(0, 0, 1), lambda: m.s.add(1, 0, queue=1)]
            for step in steps[:: 1 if choice == "through_a_peer" else -1]:
                step()
        else:
            m.s.wait(0, "==", 1)
            rank.quiet()
            m.w.read(0)

    if rank.id == 0:
        rank.launch(kernel, 2)
    else:
        m.s.wait(0, "==", 1)
        m.s.add(0, 0)


@cases.kernel(3, 2, both="", not_before_the_fence="race", not_after_the_fence="race")
def a_fence_by_a_third_core(k, choice):
    if k.core.index == 0:
        k.w.put(1, 0, 1)
    if choice != "not_before_the_fence":
        k.core.sync()
    if k.core.index == 1:
        k.rank.fence()
    if choice != "not_after_the_fence":
        k.core.sync()
    if k.core.index == 2:
        k.w.put(1, 0, 2)


@cases.program(2, before="", inside="", none="race", in_one_core="race")
def a_fence_reaches_into_a_launch(rank, choice):
    m = allocate(rank)

    def kernel(core):
        if choice == "inside" or (choice == "in_one_core" and core.index == 0):
            rank.fence()
        m.w.put(1, core.index, 2)

    if rank.id == 0:
        m.w.put(1, ALL, 1)
        if choice == "before":
            rank.fence()
        rank.launch(kernel, 2)


@cases.program(2, own_pipe="", others_pipe="race", others_queue="", no_meeting="race", sync="race")
def a_barrier_in_a_kernel(rank, choice):
    m = allocate(rank)

    def kernel(core):
        if core.index == (choice not in ("own_pipe", "sync")):
            m.w.put(
                1, 0, 1, queue=3 if choice in ("others_queue", "no_meeting") else core.pipe("A")
            )
        if choice != "no_meeting":
            core.sync()
        if core.index == 0:
            rank.sync() if choice == "sync" else rank.barrier()

    if rank.id == 0:
        rank.launch(kernel, 2)
    else:
        rank.barrier()
        m.w.read(0)


# Errors, and a core that raises


@cases.program(2, in_turn="", at_once="error", of_two_teams="")
def two_cores_in_a_sync(rank, choice):
    team = rank.team([0, 1])

    def kernel(core):
        if choice == "in_turn" and core.index == 1:
            core.sync()
        (team if choice == "of_two_teams" and core.index else rank).sync()
        if choice == "in_turn" and core.index == 0:
            core.sync()

    if rank.id == 0:
        rank.launch(kernel, 2)
    else:
        rank.sync()
        (team if choice == "of_two_teams" else rank).sync()


@cases.kernel(1, scratch="", launch="error", window="error", signal="error", team="error")
def allocation_in_a_kernel(k, choice):
    {
        "scratch": lambda: k.core.scratch("u", 1, np.int32),
        "launch": lambda: k.rank.launch(lambda core: None, 1),
        "window": lambda: k.rank.window("u", 1, np.int32),
        "signal": lambda: k.rank.signal("u", 1),
        "team": lambda: k.rank.team([0]),
    }[choice]()


@cases.program(1, window="", scratch="error", place="error", pipe="error")
def what_a_core_leaves_behind(rank, choice):
    m = allocate(rank)
    ((k, place),) = rank.launch(lambda core: (k := kit(m, core), k.t.at(0)), 1)
    {
        "window": lambda: k.w.read(0),
        "scratch": lambda: k.t.read(0),
        "place": lambda: m.w.put(0, 0, place),
        "pipe": lambda: m.w.put(0, 0, 1, queue=k.a),
    }[choice]()


@cases.program(1, written="", pipe="", flag_set="", numbered="race", scratch="race", loose="error")
def the_other_cores_are_abandoned(rank, choice):
    m = allocate(rank)

    def kernel(core):
        k = kit(m, core)
        if core.index == 0:
            raise KeyError
        if choice == "written":
            m.w.write(0, 1)
        elif choice == "flag_set":
            core.set_flag(k.a, k.b)
        elif choice == "scratch":
            m.w.put(0, 1, k.t.at(0))
        else:
            m.w.put(0, 0, 1, queue=0 if choice == "numbered" else k.a)
        m.s.wait(0, "==", 1)

    with contextlib.suppress(*() if choice == "loose" else [KeyError]):
        rank.launch(kernel, 2)
    m.w.read(0)


@cases.program(2, told_again="", relied_on="deadlock")
def an_abandoned_core_may_not_have_started(rank, choice):
    m = allocate(rank)

    def kernel(core):
        if core.index == 1:
            raise KeyError
        m.s.add(1, 0)

    if rank.id == 0:
        with contextlib.suppress(KeyError):
            rank.launch(kernel, 2)
        if choice == "told_again":
            m.s.add(1, 0)
    else:
        m.s.wait(0, ">=", 1)


test_verdict = cases.as_test()
