"""Loads of signals, polled data, lines, `idle`, timeouts and teams: each fault and its twin."""

import contextlib

import numpy as np

import ranks
from tests.ranks.checker.labelled import Cases, allocate, kit

cases = Cases()
ALL = slice(None)


def passes(wait, *arguments, timeout):
    try:
        wait(*arguments, timeout=timeout)
    except ranks.Timeout:
        return False
    return True


# A copy from a signal observes it


@cases.program(2, after_it="", before_it="race", on_a_flagged_pipe="", on_another_pipe="race")
def what_follows_a_copy_from_a_signal(rank, choice):
    m = allocate(rank)

    def kernel(core):
        k = kit(m, core)
        # Neither idle() tells the core anything, but the copy lands after the signal does.
        if m.s.read(0) == 0:
            rank.idle()
        rank.copy(k.t.at(0), m.s.at(0), queue=k.a)
        if choice == "after_it":
            rank.quiet(k.a)
        if choice.endswith("_it"):
            m.w.read(0)
        else:
            core.order(k.a, k.b)
            rank.copy(k.t.at(1), m.w.at(0), queue=k.b if choice == "on_a_flagged_pipe" else k.c)

    if rank.id:
        m.w.put_signal(0, 0, 1, m.s, 0)
    else:
        rank.launch(kernel, 1)


@cases.program(2, tested="", untested="race", other_slot="race", both_slots="")
def a_copy_may_load_the_signal_too_soon(rank, choice):
    m = allocate(rank)
    if rank.id:
        m.s.add(1, 1)
        m.w.write(3, 1)
        m.s.add(1, 0)
        return
    slots = slice(2) if choice.endswith(("slot", "slots")) else slice(1)
    rank.copy(m.w.at(slots), m.s.at(slots, peer=1))
    rank.quiet()
    if m.w.read(int(choice == "other_slot")) or choice == "untested":
        m.w.get(1, 3)


@cases.program(3, from_the_signal="", a_constant="race")
def a_count_passed_on_by_a_pipe(rank, choice):
    m = allocate(rank)

    def relay(core):
        k = kit(m, core)
        rank.copy(k.t.at(0), m.s.at(0), queue=k.a)
        core.order(k.a, k.b)
        m.s.add(2, 0, k.t.at(0) if choice == "from_the_signal" else 1, queue=k.b)

    if rank.id == 0:
        m.w.write(0, 1)
        m.s.add(1, 0)
    elif rank.id == 1:
        rank.launch(relay, 1)
    elif m.s.read(0):
        m.w.get(0, 0)


@cases.kernel(1, completed="", in_flight="signal-race", other_slot="", atomic="")
def clearing_a_slot_that_a_copy_loads(k, choice):
    k.rank.copy(k.t.at(0), k.s.at(0), queue=k.a)
    if choice == "completed":
        k.rank.quiet(k.a)
    k.s.set(0, 0, 0) if choice == "atomic" else k.s.write(int(choice == "other_slot"), 0)


@cases.kernel(
    2, read="signal-race", wait="signal-race", wait_any="signal-race", only_after="", not_met=""
)
def a_load_by_one_core_and_a_write_by_another(k, choice):
    if k.core.index == 0:
        k.s.write(0, 1)
    elif choice == "read":
        k.s.read(0)
    elif choice in ("wait", "only_after"):
        k.s.wait(0, ">=", int(choice == "only_after"))
    else:
        k.s.wait_any([0, 1], "==", [0 if choice == "wait_any" else 9, 0])


@cases.kernel(2, after_a_meeting="", by_the_first_to_pass="deadlock signal-race")
def clearing_a_slot_that_two_cores_await(k, choice):
    if k.core.index == 0:
        k.s.add(0, 0)
    k.s.wait(0, "==", 1)
    if choice == "after_a_meeting":
        k.core.sync()
    if k.core.index == 0:
        k.s.write(0, 0)


@cases.program(2, write="signal-race", set="", write_then_sync="")
def a_remote_read_and_a_store(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.s.set(0, 0, 1) if choice == "set" else m.s.write(0, 1)
    if choice == "write_then_sync":
        rank.sync()
    if rank.id == 1:
        m.s.read(0, peer=0)


@cases.program(2, quiet="", fence="race")
def a_remote_read_observes(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.w.put(1, 0, 1)
        getattr(rank, choice)()
        m.s.add(0, 0)
    else:
        while not m.s.read(0, peer=0):
            pass
        m.w.read(0)


# Polled data


@cases.program(
    2, own_unit="", next_unit="race", last_says_first="race", one_in_each="", polled_only=""
)
def a_flag_speaks_for_its_unit(rank, choice):
    m = allocate(rank)
    if rank.id:
        m.p.put(0, slice(4), 1)
        return
    m.p.wait({"last_says_first": 3, "one_in_each": [1, 3]}.get(choice, 1), "==", 1)
    part = {"next_unit": 2, "own_unit": 0, "last_says_first": 0}.get(choice, ALL)
    (m.p.poll if choice == "polled_only" else m.p.read)(part)


@cases.program(2, aligned="", astride="race")
def units_count_from_the_first_byte_of_the_window(rank, choice):
    window = rank.window("rows", (4, 3), np.int16, fill=0, atomic_bytes=8)
    row = 0 if choice == "aligned" else 1
    if rank.id:
        window.put(0, row, 1)
    else:
        window.wait((row, 2), "==", 1)
        window.read(row)


@cases.program(2, one_unit="", two_units="race")
def rows_of_one_put_that_share_a_unit(rank, choice):
    window = rank.window("rows", 8, np.int32, fill=0, atomic_bytes=16)
    rows = [3, 0] if choice == "one_unit" else [3, 4]
    if rank.id:
        window.put(0, rows, 1)
    else:
        window.wait(3, "==", 1)
        window.read(rows)


@cases.program(2, one_put="", two_puts="race", two_fenced_puts="")
def two_puts_to_one_unit_land_apart(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.p.wait(1, "==", 1)
        m.p.read(0)
    elif choice == "one_put":
        m.p.put(0, slice(2), 1)
    else:
        m.p.put(0, 0, 1)
        if choice == "two_fenced_puts":
            rank.fence()
        m.p.put(0, 1, 1)


@cases.program(2, within_a_unit="", across_units="error", across_after_a_write="")
def a_poll_may_see_a_torn_put(rank, choice):
    m = allocate(rank)
    part = slice(2) if choice == "within_a_unit" else slice(1, 3)

    def kernel(core):
        if core.index == 0:
            first, second = m.p.poll(part)
            assert first == second
        elif choice == "across_after_a_write":
            m.p.write(part, 1)

    if rank.id == 0:
        rank.launch(kernel, 2)
    elif choice != "across_after_a_write":
        m.p.put(0, part, 1)


@cases.kernel(2, write="", copy="race")
def a_write_is_one_event(k, choice):
    if k.core.index == 0:
        k.p.write(ALL, 1) if choice == "write" else k.rank.copy(k.p.at(ALL), 1, queue=k.a)
    else:
        k.p.wait(0, "==", 1)
        k.p.read(ALL)


@cases.program(2, all_units="", one_unit="race")
def each_unit_reads_all_of_the_source(rank, choice):
    m = allocate(rank)
    if rank.id:
        m.w.write(ALL, 1)
        m.p.put(0, slice(4), m.w.at(ALL))
        m.s.wait(0, "==", 1)
        m.w.write(0, 2)
    else:
        m.p.wait(slice(4 if choice == "all_units" else 2), "==", 1)
        m.s.add(1, 0)


@cases.program(1, in_place="")
def units_do_not_race_with_each_other(rank, choice):
    m = allocate(rank)
    rank.copy(m.p.at(ALL), m.p.at(ALL), via=lambda row: row + 1)
    rank.quiet()
    assert m.p.read(ALL).tolist() == [1] * 6


@cases.program(2, fenced="", written="", unfenced="race", written_after="race")
def what_precedes_a_unit(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.p.wait(0, "==", 1)
        m.w.get(int(choice.startswith("written")), 0)
        return
    if choice == "written":
        m.w.write(0, 1)
    elif choice != "written_after":
        m.w.put(0, 0, 1)
    if choice == "fenced":
        rank.fence()
    m.p.put(0, slice(4), 1)
    if choice == "written_after":
        m.w.write(0, 1)


@cases.program(3, of_each_element="", of_a_neighbour="race")
def a_poll_observes_by_element(rank, choice):
    m = allocate(rank)
    if rank.id:
        m.w.write(0, 1)
        m.p.put(0, rank.id - 1, 1)
    else:
        m.p.wait(slice(2) if choice == "of_each_element" else 1, "==", 1)
        m.w.get(1, 0)


@cases.program(3, two_polls="", two_puts="race", read="race", get="race", copy="race")
def other_accesses_race_as_before(rank, choice):
    m = allocate(rank)
    if rank.id == 1 or (rank.id == 2 and choice == "two_puts"):
        m.p.put(0, 0, 1)
    elif rank.id == 2 and choice == "get":
        m.p.get(0, 0)
    elif rank.id == 0 and choice == "copy":
        rank.copy(m.w.at(0), m.p.at(0))
    elif rank.id == 0:
        m.p.poll(0)
        (m.p.read if choice == "read" else m.p.poll)(0)


@cases.program(2, its_signal="", its_data="race", a_plain_add="race")
def a_signal_follows_all_units(rank, choice):
    m = allocate(rank)
    if rank.id and choice == "a_plain_add":
        m.p.put(0, ALL, 1)
        m.s.add(0, 0)
    elif rank.id:
        m.p.put_signal(0, ALL, 1, m.s, 0)
    else:
        m.p.wait(5, "==", 1) if choice == "its_data" else m.s.wait(0, "==", 1)
        m.p.read(ALL)


@cases.program(2, new_flag="", stale_flag="race", cleared="", cleared_too_late="deadlock race")
def a_second_round_through_one_unit(rank, choice):
    m = allocate(rank)
    for turn in (1, 2):
        flag = turn if choice == "new_flag" else 1
        if rank.id:
            m.p.put(0, slice(2), np.array([turn, flag], np.int32))
            m.s.wait(0, ">=", turn)
            continue
        m.p.wait(1, "==", flag)
        m.p.read(0)
        if choice == "cleared":
            m.p.write(1, 0)
        m.s.add(1, 0)
        if choice == "cleared_too_late":
            m.p.write(1, 0)


@cases.program(2, at_least="", exactly="deadlock", data_like_the_fill="deadlock")
def a_value_that_a_wait_can_miss(rank, choice):
    m = allocate(rank)
    if rank.id:
        for value in (0, 0) if choice == "data_like_the_fill" else (1, 2):
            m.p.put(0, 0, value)
            rank.fence()
    else:
        m.p.wait(0, "==" if choice == "exactly" else ">=", 1)


@cases.kernel(2, all_units="", one_unit="race", one_unit_then_quiet="")
def a_unit_tells_of_its_issue(k, choice):
    if k.core.index == 0:
        k.p.put(0, ALL, 1)
    else:
        k.p.wait(ALL if choice == "all_units" else 0, "==", 1)
        if choice == "one_unit_then_quiet":
            k.rank.quiet()
        k.p.read(ALL)


# Lines


LINE_UPDATES = {
    "set": lambda signal: signal.set(0, 1, 1),
    "add": lambda signal: signal.add(0, 1),
    "fetch_add": lambda signal: signal.fetch_add(0, 1, 1),
    "swap": lambda signal: signal.compare_swap(0, 1, 0, 1),
    "failed_swap": lambda signal: signal.compare_swap(0, 1, 5, 1),
    "add_of_0": lambda signal: signal.add(0, 1, 0),
    "read": lambda signal: signal.read(1, peer=0),
    "next_line": lambda signal: signal.set(0, 2, 1),
    "other_rank": lambda signal: signal.set(1, 1, 1),
    "same_slot": lambda signal: signal.set(0, 0, 1),
}
LINE_VERDICTS = dict.fromkeys(LINE_UPDATES, "")
LINE_VERDICTS |= dict.fromkeys(["set", "add", "fetch_add", "swap"], "signal-race")


@cases.program(2, **LINE_VERDICTS)
def beside_a_set(rank, choice):
    signal = rank.signal("s", 4, line_bytes=8)
    LINE_UPDATES[choice](signal) if rank.id else signal.set(0, 0, 1)


@cases.program(2, **LINE_VERDICTS | {"same_slot": "signal-race"})
def beside_a_write(rank, choice):
    signal = rank.signal("s", 4, line_bytes=8)
    LINE_UPDATES[choice](signal) if rank.id else signal.write(0, 1)


@cases.program(3, adds="", sets="signal-race", no_lines="", wide_slots="", astride="")
def a_flag_for_each_sender(rank, choice):
    dtype = np.int64 if choice == "wide_slots" else np.int32
    signal = rank.signal("s", 4, dtype, line_bytes=None if choice == "no_lines" else 8)
    slots = [1, 2] if choice == "astride" else [2, 3]
    if rank.id:
        (signal.add if choice == "adds" else signal.set)(0, slots[rank.id - 1], 1)
    else:
        signal.wait(slots, "==", 1)  # the run loses no value


@cases.program(2, one_call="", two_calls="signal-race", fenced="", one_put_signal="", twice="")
def sets_of_one_rank_in_one_line(rank, choice):
    signal, window = rank.signal("s", 2, line_bytes=64), rank.window("w", 1, np.int32)
    if rank.id == 0:
        signal.wait(ALL, "==", 1)
    elif choice == "one_put_signal":
        window.put_signal(0, 0, 1, signal, ALL, op="set")
    else:
        for slots in {"one_call": [ALL], "twice": [ALL, ALL]}.get(choice, [0, 1]):
            signal.set(0, slots, 1)
            if choice in ("fenced", "twice"):
                rank.fence()


@cases.program(3, both_seen="", as_each_comes="signal-race")
def clearing_one_slot_of_a_line(rank, choice):
    signal = rank.signal("s", 2, line_bytes=8)
    if rank.id:
        signal.add(0, rank.id - 1)
        return
    for slots in [ALL] if choice == "both_seen" else [0, 1]:
        signal.wait(slots, "==", 1)
        signal.write(slots, 0)


# idle()


@cases.program(2, sent="", never_sent="deadlock", to_another_slot="deadlock")
def an_idle_loop(rank, choice):
    m = allocate(rank)
    if rank.id and choice != "never_sent":
        m.w.put_signal(0, 0, 1, m.s, int(choice == "to_another_slot"))
    elif rank.id == 0:
        while not m.s.read(0):
            rank.idle()
        m.w.read(0)


@cases.program(2, polls_again="", trusts_it="race")
def idle_observes_nothing(rank, choice):
    m = allocate(rank)
    if rank.id:
        m.w.put_signal(0, 0, 1, m.s, 0)
        return
    if not m.s.read(0):
        rank.idle()
        assert choice == "trusts_it" or m.s.read(0)
    m.w.read(0)


@cases.program(
    1,
    nothing="",
    plain_read="",
    add="",
    own_fetch_add="",
    read="deadlock",
    poll="deadlock",
    wait="deadlock",
    fetch_add_of_0="deadlock",
    failed_swap="deadlock",
)
def what_idle_watches(rank, choice):
    m = allocate(rank)
    {
        "nothing": lambda: None,
        "plain_read": lambda: m.p.read(0),
        "add": lambda: m.s.add(0, 0),
        "own_fetch_add": lambda: m.s.fetch_add(0, 0, 1),
        "read": lambda: m.s.read(0),
        "poll": lambda: m.p.poll(0),
        "wait": lambda: m.s.wait(0, "==", 0),
        "fetch_add_of_0": lambda: m.s.fetch_add(0, 0, 0),
        "failed_swap": lambda: m.s.compare_swap(0, 0, 5, 6),
    }[choice]()
    rank.idle()


@cases.program(1, two_values="", second_idle="", one_value="deadlock")
def idle_recalls_every_value_since_the_last(rank, choice):
    m = allocate(rank)
    if choice != "one_value":
        m.s.read(0)
    m.s.write(0, 1)
    m.s.read(0)
    rank.idle()
    if choice == "second_idle":
        rank.idle()


@cases.program(2, minus_zero="", same_nan="deadlock", same_number="deadlock")
def idle_compares_bits(rank, choice):
    before, after = {"minus_zero": (0.0, -0.0), "same_nan": (np.nan,) * 2}.get(choice, (1.0, 1.0))
    window = rank.window("p", 1, np.float32, fill=before, atomic_bytes=4)
    if rank.id == 0:
        window.poll(0)
    rank.sync()
    rank.idle() if rank.id == 0 else window.put(0, 0, after)


@cases.program(2, stays="", goes_back="deadlock")
def idle_can_miss_a_pulse(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.s.read(0)
    rank.sync()
    if rank.id == 0:
        rank.idle()
    else:
        m.s.fetch_add(0, 0, 1)
        m.s.fetch_add(0, 0, 1 if choice == "stays" else -1)


@cases.kernel(2, own_load="deadlock", another_cores_load="")
def idle_watches_for_one_core(k, choice):
    if k.core.index == (choice == "own_load"):
        k.s.read(0)
    k.core.sync()
    if k.core.index == 1:
        k.rank.idle()


@cases.kernel(1, incomplete="", complete="deadlock", read_after_it="race")
def idle_after_a_copy_from_a_signal(k, choice):
    k.rank.copy(k.t.at(0), k.s.at(0), queue=k.a)
    if choice == "complete":
        k.rank.quiet(k.a)
    k.rank.idle()
    if choice == "read_after_it":
        k.t.read(0)


@cases.program(2, idles="", spins_unproved="", never_sent="deadlock", no_flag="race")
def polling_by_a_copy(rank, choice):
    m = allocate(rank)

    def kernel(core):
        k = kit(m, core)
        while True:
            rank.copy(k.t.at(0), m.s.at(0), queue=k.a)
            core.order(k.a, core.scalar)
            if k.t.read(0) == 1:
                break
            if choice != "spins_unproved":
                rank.idle()
        rank.copy(k.t.at(1), m.w.at(0), queue=k.a)
        if choice != "no_flag":
            core.order(k.a, core.scalar)
        k.t.read(1)

    if rank.id == 0:
        rank.launch(kernel, 1)
    elif choice != "never_sent":
        m.w.put_signal(0, 0, 1, m.s, 0)


@cases.program(3, only_when_dry="", after_work_too="deadlock")
def a_progress_loop_over_two_senders(rank, choice):
    m = allocate(rank)
    if rank.id:
        m.w.put_signal(0, rank.id, 1, m.s, rank.id)
        return
    missing = {1, 2}
    while missing:
        arrived = [sender for sender in sorted(missing) if m.s.read(sender)]
        missing -= set(arrived)
        m.w.read(arrived) if arrived else None
        if not arrived or choice == "after_work_too":
            rank.idle()


# Timeouts


@cases.program(2, slow_sender="", no_sender="error", no_timeout="deadlock")
def a_timeout_fires_only_at_rest(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.s.wait(0, "==", 1, timeout=None if choice == "no_timeout" else 1e-9)
    elif choice == "slow_sender":
        for _ in range(20):
            m.w.put(1, 0, 1)
            rank.quiet()
        m.s.add(0, 0)


@cases.program(2, shorter="", longer="error", equal="error", two_short="", two_that_add_up="error")
def the_earliest_deadline_fires(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        m.s.wait(0, "==", 1, timeout=5)
        return
    waits = {"shorter": [4], "longer": [6], "equal": [5], "two_short": [2, 2]}
    for seconds in waits.get(choice, [3, 3]):
        assert not passes(m.s.wait, 0, "==", 1, timeout=seconds)
    m.s.add(0, 0)


@cases.kernel(2, one_at_a_time="", core_0_first="error", core_1_first="error")
def equal_deadlines(k, choice):
    if not passes(k.s.wait, 0, "==", 1, timeout=1):
        assert choice != f"core_{1 - k.core.index}_first"
        assert k.s.fetch_add(0, 0, 1) == 0


@cases.program(2, spins="", idles="", polls_data="", never_told="deadlock")
def a_polling_loop_does_not_hold_off_a_timeout(rank, choice):
    m = allocate(rank)
    if rank.id == 0:
        assert not passes(m.s.wait_any, [0, 1], "==", 1, timeout=1)
        if choice != "never_told":
            m.p.put_signal(1, 0, 1, m.s, 0)
        return
    while not (m.p.poll(0) if choice == "polls_data" else m.s.read(0)):
        if choice == "idles":
            rank.idle()


@cases.program(3, met="", unmet="race", of_a_window="race", polled_afterwards="")
def what_a_wait_has_seen_when_it_times_out(rank, choice):
    m = allocate(rank)
    if rank.id:
        m.w.write(0, 1)
        m.p.put_signal(0, rank.id, 1, m.s, rank.id)
    elif choice in ("met", "unmet"):
        assert not passes(m.s.wait, [1, 2], "==", [1, 2], timeout=1)
        m.w.get(1 if choice == "met" else 2, 0)
    else:
        assert not passes(m.p.wait, slice(3), "==", 1, timeout=1)
        assert choice == "of_a_window" or m.p.poll(1) == 1
        m.w.get(1, 0)


@cases.program(2, gives_up="", reuses_the_buffer="race")
def a_late_sender_after_a_timeout(rank, choice):
    m = allocate(rank)
    if rank.id:
        passes(m.s.wait, 0, "==", 1, timeout=2)
        m.w.put_signal(0, 0, 1, m.s, 0)
    elif not passes(m.s.wait, 0, "==", 1, timeout=1):
        m.w.write(int(choice == "gives_up"), 0)


@cases.program(1, caught="", loose="error")
def a_timeout_ends_a_launch(rank, choice):
    m = allocate(rank)
    with contextlib.suppress(ranks.Timeout if choice == "caught" else KeyError):
        rank.launch(lambda core: m.s.wait(0, "==", 1, timeout=[None, 1][core.index]), 2)


# Teams


@cases.program(3, member="", outsider="race", sync="race", making_a_team="race")
def a_teams_barrier(rank, choice):
    m = allocate(rank)
    team = rank.team([2, 0]) if rank.id != 1 else None
    if rank.id == (choice == "outsider"):
        m.w.put(2, 0, 1)
    if team and choice == "making_a_team":
        rank.quiet()
        rank.team([2, 0])
    elif team:
        team.sync() if choice == "sync" else team.barrier()
    if rank.id == 2:
        m.w.read(0)


@cases.program(3, in_turn="", backwards="race")
def through_teams_that_overlap(rank, choice):
    m = allocate(rank)
    teams = [rank.team(members) for members in ([0, 1], [1, 2]) if rank.id in members]
    if rank.id == 0:
        m.w.put(2, 0, 1)
    for team in teams[:: 1 if choice == "in_turn" else -1]:
        team.barrier()
    if rank.id == 2:
        m.w.read(0)


@cases.program(2, same_order="", crossed="deadlock")
def two_teams_of_the_same_ranks(rank, choice):
    teams = [rank.team([0, 1]), rank.team([0, 1])]
    for team in teams[:: -1 if choice == "crossed" and rank.id else 1]:
        team.sync()


@cases.program(3, agreed="", other_order="error", absent="deadlock", other_members="deadlock")
def making_a_team(rank, choice):
    if rank.id == 0:
        rank.team([0, 2])
    elif rank.id == 2 and choice != "absent":
        rank.team({"agreed": [0, 2], "other_order": [2, 0], "other_members": [1, 2]}[choice])


@cases.program(3, team_id="", job_id="deadlock", unfenced="race")
def a_team_shares_its_ranks_queues(rank, choice):
    m = allocate(rank)
    if rank.id == 1:
        return
    team = rank.team([2, 0])
    signal = team.signal("s", 1)
    if rank.id == 2:
        m.w.put(0, 0, 1)
        if choice != "unfenced":
            team.fence()
        signal.add(0 if choice == "job_id" else 1, 0)
    else:
        signal.wait(0, "==", 1)
        m.w.read(0)


@cases.program(3, own_window="", nested_same_window="race")
def a_team_has_its_own_names(rank, choice):
    m = allocate(rank)
    outer = rank.team([2, 1, 0])
    window = outer.window("w", 4, np.int32, fill=0)
    if rank.id == 0:
        (m.w if choice == "own_window" else window).put(0, 0, 1)
    else:
        inner = outer.team([1, 0])
        assert inner.id == rank.id - 1
        if inner.id == 1:
            window.write(0, 2)


test_verdict = cases.as_test()
