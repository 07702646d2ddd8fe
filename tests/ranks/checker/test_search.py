"""Bounds, tokens, and programs that try to hang the checker."""

import gc
import itertools
import tracemalloc

import numpy as np
import pytest

import ranks


def claim(rank):
    return rank.signal("next", 1).fetch_add(0, 0, 1)


def unfenced(rank):
    window, signal = rank.window("w", 1, np.int32, fill=0), rank.signal("s", 1)
    if rank.id == 0:
        window.put(1, 0, 1)
        signal.add(1, 0)
    else:
        signal.wait(0, "==", 1)
        window.read(0)


def test_one_schedule_for_each_behaviour():
    report = ranks.check(claim, 4, exhaustive=True)
    assert (report.ok, report.exhaustive, report.schedules) == (True, True, 4 * 3 * 2)
    assert str(report).startswith("proved")


def test_adds_that_nobody_sees_between_commute():
    def gather(rank):
        signal = rank.signal("s", 1)
        signal.add(0, 0)
        signal.wait(0, "==", 0 if rank.id else rank.size)

    assert ranks.check(gather, 8, exhaustive=True).schedules == 1


def test_a_bound_or_a_sample_is_no_proof():
    for options in ({"exhaustive": True, "schedules": 23}, {"schedules": 23}):
        report = ranks.check(claim, 4, **options)
        assert (report.ok, report.exhaustive, report.schedules) == (True, False, 23)
        assert "not a proof" in str(report)


@pytest.mark.parametrize("counts", [False, True])
def test_a_polling_loop_is_proved_unless_it_counts_its_turns(counts):
    def poll(rank):
        signal, turns = rank.signal("s", 1), 0
        signal.add(1, 0, 1 - rank.id)
        while rank.id and not signal.read(0):
            turns += counts

    report = ranks.check(poll, 2, exhaustive=True)
    assert (report.ok, report.exhaustive) == (True, not counts)


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.parametrize(("tries", "outer_loop"), [(4, False), (100, False), (4, True)])
def test_a_poll_that_gives_up_is_never_proved(tries, outer_loop, exhaustive):
    def give_up(signal):
        for _ in [0.1] * tries:
            if signal.read(0):
                return True
        raise TimeoutError

    def impatient(rank):
        signal = rank.signal("s", 1)
        signal.add(1, 0, 1 - rank.id)
        if rank.id and not outer_loop:
            give_up(signal)
        while rank.id and outer_loop and not give_up(signal):
            pass

    report = ranks.check(impatient, 2, exhaustive=exhaustive)
    assert [finding.kind for finding in report.findings] == ["error"]


@pytest.mark.parametrize("form", ["for", "iterator"])
def test_a_loop_whose_state_is_hidden_is_never_proved(form):
    def hidden(rank):
        signal, pauses = rank.signal("s", 1), [1, 1, 1, 1, 2, *[1] * 5]
        signal.add(1, 0, 1 - rank.id)
        while rank.id and form == "for":
            for pause in pauses:
                if signal.read(0):
                    assert pause == 1
                    return
        backoff = itertools.cycle(pauses)
        while rank.id and not signal.read(0):
            pause = next(backoff)
        assert next(backoff) == 1

    report = ranks.check(hidden, 2, exhaustive=True, schedules=40)
    assert not report.ok and not report.exhaustive


def test_borrowed_rows_must_not_change():
    def overwrite(rank):
        window = rank.window("w", (1, 2), np.int32, fill=0)
        with window.borrow(0):
            window.write(0, 5)

    [finding] = ranks.check(overwrite, 1, schedules=1).findings
    assert "changed while they were borrowed" in finding.message


def test_a_wait_that_never_ends_counts_in_a_replay():
    slots = itertools.count()

    def drifting(rank):
        rank.signal("s", 1000).wait(next(slots), "==", 1)

    [finding] = ranks.check(drifting, 1, schedules=1).findings
    with pytest.raises(ranks.ReplayError, match="is not deterministic: two runs"):
        ranks.replay(drifting, 1, finding.replay)


def test_same_seed_same_run():
    orders = [tuple(ranks.run(claim, 4, seed=seed)) for seed in [*range(12)] * 2]
    assert orders[:12] == orders[12:]
    assert len(set(orders)) > 6


def test_a_finding_tells_its_story_and_replays():
    [finding] = ranks.check(unfenced, 2).findings
    line = unfenced.__code__.co_firstlineno
    assert f"rank 0's put (test_search.py:{line + 3}) and rank 1's read" in finding.message
    assert "no fence between this put and that add" in finding.message
    assert finding.steps[-2:] == (
        f"rank 1 reads row 0 of 'w' (test_search.py:{line + 7})",
        "the put of step 1 lands in row 0 of 'w'",
    )
    assert len(finding.replay) < 20
    assert ranks.replay(unfenced, 2, finding.replay).findings == [finding]


def test_the_token_of_a_run_replays():
    with pytest.raises(ranks.ProtocolError) as caught:
        ranks.run(unfenced, 2, seed=5)
    [finding] = caught.value.findings
    assert ranks.replay(unfenced, 2, finding.replay).findings == [finding]


def test_a_rare_schedule_shrinks_to_a_short_token():
    def rare(rank):
        signal = rank.signal("s", 1)
        tickets = [signal.fetch_add(0, 0, 1) for _ in range(3)]
        assert tickets != [0, 2, 4]

    for options in ({}, {"exhaustive": True}):
        [finding] = ranks.check(rare, 2, **options).findings
        assert len(finding.replay) < 36
        assert ranks.replay(rare, 2, finding.replay).findings == [finding]


@pytest.mark.parametrize("token", ["", "7f3a", "1!!", "1aaaa", "2ubxzxtprauaac", None])
def test_damaged_token(token):
    with pytest.raises(ranks.ReplayError, match="is not a replay token"):
        ranks.replay(unfenced, 2, token)


def test_token_of_another_program_or_size():
    [finding] = ranks.check(unfenced, 2, schedules=1).findings
    for program, size in [(claim, 2), (unfenced, 3)]:
        with pytest.raises(ranks.ReplayError, match="from another program"):
            ranks.replay(program, size, finding.replay)


def test_a_program_that_is_not_deterministic():
    calls = itertools.count()

    def drifting(rank):
        signal = rank.signal("s", 1)
        signal.add(0, 0, next(calls))
        signal.wait(0, "<", 0)

    [finding] = ranks.check(drifting, 1, exhaustive=True).findings
    with pytest.raises(ranks.ReplayError, match="is not deterministic: two runs"):
        ranks.replay(drifting, 1, finding.replay)


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.parametrize("call", ["fence", "sync", "add", "put", "fetch_add", "stubborn"])
def test_an_endless_loop_meets_the_step_limit(call, exhaustive, monkeypatch):
    monkeypatch.setattr("ranks._search.search._STEPS_AFTER_A_FAULT", 1000)

    def endless(rank):
        window, signal = rank.window("w", 2, np.int32), rank.signal("s", 1)

        def stubborn():
            try:
                rank.quiet()
            except BaseException:
                rank.fence()

        calls = {
            "add": lambda: signal.add(0, 0),
            "put": lambda: window.put(0, rank.id, 1) or rank.fence(),
            "fetch_add": lambda: signal.fetch_add(0, 0, 1),
            "stubborn": stubborn,
        }
        while True:
            (calls.get(call) or getattr(rank, call))()

    [finding] = ranks.check(endless, 2, max_steps=400, exhaustive=exhaustive).findings
    assert finding.kind == "deadlock"
    assert "after 400 steps" in finding.message
    assert ranks.replay(endless, 2, finding.replay).findings == [finding]


def test_ctrl_c_is_not_a_finding():
    def interrupted(rank):
        rank.sync()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ranks.check(interrupted, 2)


def test_each_rank_of_each_schedule_has_its_own_args():
    def append(rank, seen):
        seen.append(rank.id)
        assert seen == [rank.id]

    assert ranks.check(append, 3, args=([],), schedules=3).ok


def ping_pong(rank, rounds, fenced_until, on_round=lambda number: None):
    window, signal = rank.window("w", (2, 4), np.int32), rank.signal("s", 2, np.int64)
    for n in range(1, rounds + 1):
        window.put_signal(1 - rank.id, (n % 2, slice(2)), n, signal, n % 2)
        window.put(1 - rank.id, (n % 2, slice(2, 4)), n)
        if n <= fenced_until:
            rank.fence()
        signal.add(1 - rank.id, n % 2)
        signal.wait(n % 2, "==", 2)
        signal.write(n % 2, 0)
        window.read(n % 2)
        on_round(n)


@pytest.mark.slow
def test_a_race_after_many_clean_rounds_is_still_found():
    assert ranks.check(ping_pong, 2, args=(300, 300), schedules=4).ok
    report = ranks.check(ping_pong, 2, args=(300, 299), schedules=4)
    assert [finding.kind for finding in report.findings] == ["race"]


@pytest.mark.slow
def test_memory_does_not_grow_with_rounds():
    held = {}

    def measure(number):
        if number in (300, 1500):
            gc.collect()
            held[number] = tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        ranks.run(ping_pong, 2, args=(1500, 1500, measure))
    finally:
        tracemalloc.stop()
    assert held[1500] - held[300] < 50_000
