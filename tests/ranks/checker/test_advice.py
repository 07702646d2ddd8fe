"""Each kind of advice, applied: the program that takes it has no finding left."""

import random
import re

import numpy as np
import pytest

import ranks

CASES = []


def advice(size, **fixes):
    """`fixes` maps each way to mend the program to the words that advise it."""

    def register(program):
        for fix, words in fixes.items():
            CASES.append(pytest.param(program, size, fix, words, id=f"{program.__name__}-{fix}"))
        return program

    return register


def allocate(rank):
    return rank.window("w", 4, np.int32, fill=0), rank.signal("s", 4)


def messages(program, size, *args):
    return [finding.message for finding in ranks.check(program, size, args=args).findings]


@advice(2, fence="call rank.fence() between them")
def signal_overtakes(rank, fix):
    window, signal = allocate(rank)
    window.put(1 - rank.id, 0, 1)
    if fix:
        rank.fence()
    signal.add(1 - rank.id, 0)
    signal.wait(0, "==", 1)
    window.read(0)


@advice(2, fence="call rank.fence() between them", counters="use a counter for each")
def shared_counter(rank, fix):
    window, signal = allocate(rank)
    window.put_signal(1 - rank.id, 0, 1, signal, 0)
    if fix == "fence":
        rank.fence()
    window.put_signal(1 - rank.id, 1, 1, signal, int(fix == "counters"))
    signal.wait(0, ">=", 1)
    window.read(0)


@advice(2, drain="call core.order(MTE3, core.scalar) after the put; if another core calls the sync")
def barrier_on_another_core(rank, fix):
    window, _ = allocate(rank)

    def kernel(core):
        pipe = core.pipe("MTE3")
        if core.index == 0:
            window.put(1 - rank.id, 0, 1, queue=pipe)
            if fix:
                core.order(pipe, core.scalar)
        core.sync()
        if core.index == 1:
            rank.barrier()
            window.read(0)

    rank.launch(kernel, 2)


@advice(
    2,
    sync="call rank.quiet() and then core.sync() between the put and the add",
    both="wait for every sender, core 0 of rank",
)
def one_core_signals_for_all(rank, fix):
    window, signal = allocate(rank)

    def kernel(core):
        if core.index == 0:
            window.put(1 - rank.id, 0, 1)
        if fix == "sync":
            rank.quiet()
            core.sync()
        if core.index == 1 or fix == "both":
            rank.fence()
            signal.add(1 - rank.id, 0)
        if core.index == 1:
            signal.wait(0, "==", 2 if fix == "both" else 1)
            window.read(0)

    rank.launch(kernel, 2)


@advice(2, quiet="call rank.quiet(queue=1) between them")
def other_queue(rank, fix):
    window, signal = allocate(rank)
    window.put(1 - rank.id, 0, 1, queue=1)
    rank.quiet(1) if fix else rank.fence(1)
    signal.add(1 - rank.id, 0)
    signal.wait(0, "==", 1)
    window.read(0)


@advice(3, quiet="call rank.quiet() between them")
def told_through_a_third_rank(rank, fix):
    window, signal = allocate(rank)
    if rank.id == 0:
        window.put(2, 0, 1)
        rank.quiet() if fix else rank.fence()
        signal.add(1, 0)
        return
    signal.wait(0, "==", 1)
    signal.write(0, 0)
    signal.add(2, 0) if rank.id == 1 else window.read(0)


@advice(2, quiet="call rank.quiet() between them")
def own_put_after_the_signal(rank, fix):
    window, signal = allocate(rank)
    signal.add(0, 0)
    window.put(0, rank.id, 1)
    if fix:
        rank.quiet()
    while rank.id == 0 and signal.read(0) < 2:
        pass
    window.read(0)


@advice(2, barrier="use barrier() instead", quiet="call rank.quiet() before the sync")
def only_a_sync(rank, fix):
    window, _ = allocate(rank)
    window.put(1 - rank.id, 0, 1)
    if fix == "quiet":
        rank.quiet()
    rank.barrier() if fix == "barrier" else rank.sync()
    window.read(0)


@advice(2, signal="with rank.quiet() and a signal, and have rank 1 wait", rows="separate rows")
def unordered_on_the_senders_own_copy(rank, fix):
    window, signal = allocate(rank)
    if fix == "signal" and rank.id == 1:
        signal.wait(0, "==", 1)
    window.put(0, rank.id if fix == "rows" else 0, 1)
    if fix == "signal" and rank.id == 0:
        rank.quiet()
        signal.add(1, 0)


@advice(2, signal="with rank.fence() and a signal, and have rank 1 wait")
def unordered_read(rank, fix):
    window, signal = allocate(rank)
    if rank.id == 0:
        window.put(1, 0, 1)
        rank.fence()
        signal.add(1, 0)
        return
    if fix:
        signal.wait(0, "==", 1)
    window.read(0)


@advice(2, after="follow the put with rank.fence() and a signal, and wait for that signal")
def signal_before_the_data(rank, fix):
    window, signal = allocate(rank)
    if not fix:
        signal.add(1 - rank.id, 0)
    window.put(1 - rank.id, 0, 1)
    rank.fence()
    if fix:
        signal.add(1 - rank.id, 0)
    signal.wait(0, "==", 1)
    window.read(0)


@advice(2, after="acknowledge after the read")
def acknowledged_too_soon(rank, fix):
    window, signal = allocate(rank)
    if rank.id == 0:
        signal.wait(0, "==", 1)
        window.put(1, 0, 1)
        return
    signal.add(0, 0, int(not fix))
    window.read(0)
    signal.add(0, 0, int(bool(fix)))


@advice(2, wait="wait for an acknowledgement of the read", regions="use separate regions")
def one_credit_too_many(rank, fix):
    slot, head, tail = rank.window("slot", 2, np.int32), *map(rank.signal, "ht", (1, 1))
    rows, credits = (2 if fix == "regions" else 1), (1 if fix == "wait" else 2)
    peer, sent, done = 1 - rank.id, 0, 0
    while min(sent, done) < 3:
        if sent < 3 and sent - head.fetch_add(peer, 0, 0) < credits:
            slot.put(peer, sent % rows, sent)
            rank.fence()
            tail.set(peer, 0, sent := sent + 1)
            rank.fence()
        if tail.read(0) != done:
            slot.read(done % rows)
            head.set(rank.id, 0, done := done + 1)
            rank.fence()


@advice(2, count="count rounds", clear="clear the slot")
def stale_flag(rank, fix):
    window, signal = allocate(rank)
    for n in (1, 2):
        level = n if fix == "count" else 1
        if rank.id == 0:
            signal.wait(1, ">=", n - 1)
            window.put_signal(1, 0, n, signal, 0, level, op="set")
            continue
        signal.wait(0, ">=", level)
        if fix == "clear":
            signal.write(0, 0)
        window.read(0)
        signal.add(0, 1)


@advice(4, all="wait for every sender")
def one_sender_too_few(rank, fix):
    window, signal = allocate(rank)
    if rank.id:
        window.put_signal(0, rank.id, 1, signal, 0)
    else:
        signal.wait(0, ">=", 3 if fix else 2)
        window.read(slice(None))


@advice(3, slots="give each round its own slot")
def a_sender_runs_ahead(rank, fix):
    window, signal = allocate(rank)
    for n in (0, 1):
        slot, count = (n, 2) if fix else (0, 2 * (n + 1))
        if rank.id:
            window.put_signal(0, 2 * n + rank.id - 1, 1, signal, slot)
            rank.fence()
        else:
            signal.wait(slot, ">=", count)
            window.read(slice(2 * n, 2 * n + 2))


@advice(2, set="store with set()", barrier="put a barrier between the two")
def store_meets_load(rank, fix):
    _, signal = allocate(rank)
    for value in (1, 2) if rank.id == 0 else ():
        signal.set(0, 0, value) if fix == "set" else signal.write(0, value)
        rank.quiet()
    if fix == "barrier":
        rank.barrier()
    while rank.id == 1 and signal.fetch_add(0, 0, 0) == 0:
        pass


@advice(2, barrier="until the clear is known (a barrier", count="count up and never clear")
def clear_meets_the_next_round(rank, fix):
    _, signal = allocate(rank)
    for n in (1, 2):
        signal.add(1 - rank.id, 0)
        signal.wait(0, ">=", n if fix == "count" else 1)
        if fix != "count":
            signal.write(0, 0)
        if fix == "barrier":
            rank.barrier()


@advice(2, slots="a slot of its own", add="use add for both", barrier="put a barrier between")
def two_setters(rank, fix):
    _, signal = allocate(rank)
    for setter in (0, 1):
        if rank.id == setter:
            update = signal.add if fix == "add" else signal.set
            update(0, setter if fix == "slots" else 0, 1 + setter)
        if fix == "barrier":
            rank.barrier()


@advice(2, sent="read only what was sent", fill="allocate with fill=")
def reads_too_much(rank, fix):
    window = rank.window("w", 2, np.int32, fill=0 if fix == "fill" else None)
    window.put(1 - rank.id, 0, 1)
    rank.barrier()
    window.read(0 if fix == "sent" else slice(None))


@advice(1, race="mend that race first")
def reads_what_is_in_flight(rank, fix):
    window = rank.window("w", 1, np.int32)
    window.put(0, 0, 1)
    if fix:
        rank.quiet()
    window.read(0)


@advice(1, wider="a wider dtype, such as int64", clear="clear the counter each round")
def wraps(rank, fix):
    signal = rank.signal("s", 1, np.int64 if fix == "wider" else np.int8)
    for _ in range(2):
        signal.fetch_add(0, 0, 100)
        if fix == "clear":
            signal.write(0, 0)


@advice(1, signed="use a signed dtype", later="subtract only what has been added")
def goes_below_zero(rank, fix):
    signal = rank.signal("s", 1, np.int8 if fix == "signed" else np.uint8)
    for step in (1, -1) if fix == "later" else (-1, 1):
        signal.fetch_add(0, 0, step)


def overshoot(rank, fix, step):
    _, signal = allocate(rank)
    for n in (1, 2):
        if rank.id == 0:
            signal.wait(1, ">=", n - 1 if fix == "pace" else 0)
            signal.add(1, 0, step)
        else:
            signal.wait(0, {"more": ">=", "less": "<="}.get(fix, "=="), n * step)
            signal.add(0, 1)


@advice(2, more="wait for >= 1", pace="keep the sender from running ahead")
def counts_up_past_it(rank, fix):
    overshoot(rank, fix, 1)


@advice(2, less="wait for <= -1")
def counts_down_past_it(rank, fix):
    overshoot(rank, fix, -1)


@advice(2, wait="have rank 0 wait for an acknowledgement before that fetch_add")
def a_pulse(rank, fix):
    _, signal = allocate(rank)
    if rank.id == 0:
        signal.fetch_add(1, 0, 1)
        signal.wait(1, ">=", int(bool(fix)))
        signal.fetch_add(1, 0, -1)
    else:
        signal.wait(0, ">=", 1)
        signal.add(0, 1)


@advice(2, before="clear a counter only when no update can be on its way, as before a barrier")
def cleared_after_the_update(rank, fix):
    _, signal = allocate(rank)
    if fix:
        signal.write(0, 0)
    rank.barrier()
    signal.add(1 - rank.id, 0)
    rank.barrier()
    if not fix:
        signal.write(0, 0)
    signal.wait(0, "==", 1)


@advice(4, signal="a rank with nothing to send must still signal")
def empty_rank(rank, fix):
    _, signal = allocate(rank)
    if rank.id == 2 and not fix:
        return
    for peer in range(rank.size):
        signal.add(peer, 0)
    signal.wait(0, "==", rank.size)


@advice(3, join="every rank must join each collective")
def skips_a_barrier(rank, fix):
    if rank.id or fix:
        rank.barrier()


@pytest.mark.parametrize(("program", "size", "fix", "words"), CASES)
def test_the_advice_is_a_cure(program, size, fix, words):
    broken = ranks.check(program, size, args=(None,), schedules=12)
    assert any(words in finding.message for finding in broken.findings), broken
    for exhaustive in (False, True):
        mended = ranks.check(program, size, args=(fix,), schedules=40, exhaustive=exhaustive)
        assert mended.ok, mended


def test_a_program_that_is_just_long_ends_with_more_steps():
    def long(rank):
        for _ in range(50):
            rank.sync()

    [finding] = ranks.check(long, 1, schedules=1, max_steps=10).findings
    assert "raise max_steps" in finding.message
    assert ranks.check(long, 1, schedules=1, max_steps=100).ok


def test_no_schedule_advises_a_quiet_for_a_missing_acknowledgement():
    told = []
    for seed in range(24):
        try:
            ranks.run(one_credit_too_many, 2, args=(None,), seed=seed)
        except ranks.ProtocolError as error:
            told += [finding.message for finding in error.findings]
    assert len(told) > 12
    assert all("acknowledgement" in message and "quiet" not in message for message in told)


def test_a_store_that_meets_a_load_loses_no_update():
    [message] = messages(store_meets_load, 2, None)
    assert "a plain store meets a load" in message and "lost" not in message


@pytest.mark.parametrize("size", [3, 4, 7])
@pytest.mark.parametrize("signals_first", [False, True])
def test_bystanders_are_not_blamed(size, signals_first):
    def each_waits_for_the_other(rank):
        _, signal = allocate(rank)
        if rank.id < 2:
            signal.add(1 - rank.id, 0, int(signals_first))
            signal.wait(0, ">=", 2)
            signal.add(1 - rank.id, 0)

    [message] = messages(each_waits_for_the_other, size)
    assert "without signalling" not in message and "fix:" not in message
    assert ("rank 1 is stuck too" in message) == signals_first


@pytest.mark.parametrize("size", [3, 4])
@pytest.mark.parametrize("both_wait", [False, True])
def test_bystanders_are_not_blamed_for_a_slot_that_nobody_wrote(size, both_wait):
    def program(rank):
        _, signal = allocate(rank)
        if rank.id < 2:
            signal.add(1 - rank.id, 0)
        if rank.id == 0 or (rank.id == 1 and both_wait):
            signal.wait(1, ">=", 1)

    [message] = messages(program, size)
    assert "without signalling" not in message and "fix:" not in message
    assert "nobody has written it; rank 1 signalled only other slots" in message


def test_a_clear_is_not_blamed_for_a_count_that_would_be_short_anyway():
    def short(rank):
        _, signal = allocate(rank)
        signal.add(1 - rank.id, 0)
        rank.barrier()
        signal.write(0, 0)
        signal.wait(0, ">=", 5)

    [message] = messages(short, 2)
    assert "erased" not in message and "fix:" not in message


def test_a_plain_read_of_a_polled_window_is_told_from_a_poll():
    def program(rank, atomic_bytes, load):
        window = rank.window("w", 1, np.int32, fill=0, atomic_bytes=atomic_bytes)
        window.put(1 - rank.id, 0, 1)
        getattr(window, load)(0)

    [polled], [plain] = (messages(program, 2, unit, "read") for unit in (4, None))
    assert "this read is no atomic load: only poll() and wait() are" in polled
    assert "poll()" not in plain
    assert messages(program, 2, 4, "poll") == []


def test_the_steps_tell_two_units_of_one_row_apart():
    def program(rank):
        window = rank.window("w", (1, 2), np.int32, fill=0, atomic_bytes=4)
        window.put(0, 0, 1)
        window.wait((0, 1), "==", 1)
        window.read(0)

    [finding] = ranks.check(program, 1).findings
    assert [step.split("lands in ")[1] for step in finding.steps if "lands in" in step] == [
        "row 0 of 'w' (bytes 4 to 7)",
        "row 0 of 'w' (bytes 0 to 3)",
    ]


def random_source(seed):
    """A program with a line for each call, in which some fence or quiet is likely to be missing."""
    rng, code = random.Random(seed), [[], [], []]
    for slot in range(rng.randint(1, 3)):
        sender, owner, reader = (rng.randrange(3) for _ in range(3))
        row, queue = rng.randrange(2), rng.randrange(4) // 3
        code[sender] += [
            f"w.put({owner}, {row}, 1, queue={queue})",
            rng.choice(["pass", "rank.fence()", "rank.quiet()"]),
            f"s.add({reader}, {slot % 2})",
        ]
        wait = rng.choice([f"s.wait({slot % 2}, '>=', 1)"] * 3 + [f"s.read({slot % 2})"])
        code[reader] += [wait, f"w.get({owner}, {row})"]
    head = ["def program(rank):", "  w, s = allocate(rank)"]
    return head + [f"  if rank.id == {r}: {line}" for r, own in enumerate(code) for line in own]


def races(lines):
    """Each race's message, by its two lines."""
    namespace = {"allocate": allocate}
    exec(compile("\n".join(lines), "random.py", "exec"), namespace)
    report = ranks.check(namespace["program"], 3, exhaustive=True)
    assert report.exhaustive
    return {
        frozenset(re.findall(r"random.py:(\d+)", finding.message)[:2]): finding.message
        for finding in report.findings
        if finding.kind == "race"
    }


@pytest.mark.slow
def test_a_fence_or_quiet_that_is_advised_cures_random_programs():
    applied = 0
    for seed in range(60):
        lines = random_source(seed)
        for pair, message in races(lines).items():
            if call := re.search(r"fix: call (\S+) between them", message):
                put = int(re.search(r"random.py:(\d+)", message)[1]) - 1
                mended = [*lines[:put], f"{lines[put]}; {call[1]}", *lines[put + 1 :]]
                assert pair not in races(mended), (seed, message)
                applied += 1
    assert applied > 20
