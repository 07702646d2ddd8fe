"""What the checker says is so: no false proof, false alarm, lost finding or unusable token."""

import contextlib
import functools
import gc
import itertools
import sys
import threading

import numpy as np
import pytest

import ranks

each_search = pytest.mark.parametrize("exhaustive", [False, True], ids=["sampled", "exhaustive"])


def kinds(report):
    return sorted(finding.kind for finding in report.findings)


def by_exception(window, inside):
    with contextlib.suppress(KeyError), window.borrow(0):
        inside()
        raise KeyError


def lazily(window):
    with window.borrow(0) as row:
        yield row


def by_closing_a_generator(window, inside):
    rows = lazily(window)
    next(rows)
    inside()
    rows.close()


def by_dropping_a_generator(window, inside):
    for _ in lazily(window):
        inside()
        break


def never(window, inside):
    cycle = [lazily(window)]
    cycle.append(cycle)
    next(cycle[0])
    inside()


LEAVINGS = [by_exception, by_closing_a_generator, by_dropping_a_generator, never]


def acknowledge(rank, leave, in_time):
    inbox, ack = rank.window("inbox", (1, 1), np.int32, fill=1), rank.signal("ack", 1)
    if rank.id == 0:
        ack.wait(0, ">=", 1)
        inbox.put(1, 0, 1)
    else:
        leave(inbox, lambda: ack.add(0, 0, int(not in_time)))
        ack.add(0, 0, int(in_time))


@pytest.mark.parametrize("leave", LEAVINGS)
def test_a_borrow_lasts_until_its_block_is_left_in_any_way(leave, tmp_path):
    early = ranks.check(acknowledge, 2, args=(leave, False), exhaustive=True)
    assert kinds(early) == ["race"]
    traced = ranks.replay(
        acknowledge, 2, early.findings[0].replay, args=(leave, False), trace=tmp_path / "t.json"
    )
    assert traced.findings == early.findings
    in_time = ranks.check(acknowledge, 2, args=(leave, True), exhaustive=True)
    assert kinds(in_time) == (["race"] if leave is never else [])


@pytest.mark.parametrize("leave", LEAVINGS)
def test_borrowed_rows_must_not_change_however_the_block_is_left(leave):
    def overwrite(rank):
        window = rank.window("w", (1, 2), np.int32, fill=0)
        leave(window, lambda: window.write(0, 5))

    [finding] = ranks.check(overwrite, 1, exhaustive=True).findings
    assert "changed while they were borrowed" in finding.message


def generator(rank):
    yield 1 / 0


async def coroutine(rank):
    return 1 / 0


async def async_generator(rank):
    yield 1 / 0


class Callable:
    def __call__(self, rank):
        yield 1 / 0


@pytest.mark.parametrize(
    "program", [generator, coroutine, async_generator, Callable(), functools.partial(generator)]
)
def test_a_program_whose_body_would_never_run_is_refused(program):
    for start in (ranks.check, ranks.run, functools.partial(ranks.run, backend="mpi")):
        with pytest.raises(TypeError, match="async or a generator"):
            start(program, 2)
    [finding] = ranks.check(lambda rank: program(rank), 2, exhaustive=True).findings
    assert finding.kind == "error" and "async or a generator" in finding.message


def take_a_lock(rank, signal):
    while signal.compare_swap(rank.id, 0, 0, 1):
        pass
    signal.compare_swap(rank.id, 0, 1, 0)


def up_and_down(rank, signal):
    signal.fetch_add(rank.id, 0, 1)
    signal.fetch_add(rank.id, 0, -1)


@each_search
@pytest.mark.parametrize("turn", [take_a_lock, up_and_down])
def test_an_update_that_changes_something_is_no_futile_poll(turn, exhaustive):
    def program(rank, polls_afterwards):
        signal = rank.signal("s", 2)
        for _ in range(600):
            turn(rank, signal)
        for _ in range(polls_afterwards):
            signal.read(1)

    report = ranks.check(program, 2, args=(0,), exhaustive=exhaustive, schedules=2)
    assert (report.findings, report.exhaustive) == ([], exhaustive)
    assert kinds(ranks.check(program, 1, args=(1100,), schedules=1)) == ["deadlock"]


def test_a_fault_after_many_updates_has_a_token():
    def program(rank):
        signal = rank.signal("s", 2)
        for _ in range(30 * rank.id):
            up_and_down(rank, signal)
        for _ in range(2):
            assert signal.fetch_add(0, 1, 1) in ((0, 1, 2, 3) if rank.id else (0, 1, 3))

    [finding] = ranks.check(program, 2, exhaustive=True).findings
    assert ranks.replay(program, 2, finding.replay).findings == [finding]


def test_every_token_replays_though_a_loop_may_stop_at_either_of_its_lines():
    def program(rank):
        flags = rank.signal("flags", 2)
        if rank.id == 0:
            flags.wait_any([0, 1], "==", 0)
            while True:
                if flags.read(0):
                    break
                if flags.read(1):
                    break
            while not flags.read(1):
                pass
        else:
            flags.set(0, 1, 1)
            flags.fetch_add(0, 1, -1)

    report = ranks.check(program, 2, exhaustive=True)
    assert set(kinds(report)) == {"deadlock", "signal-race"}
    assert len(set(report.findings)) == len(report.findings)
    for finding in report.findings:
        assert finding in ranks.replay(program, 2, finding.replay).findings


def test_faults_behind_one_helper_are_told_apart_by_window_or_signal():
    def program(rank):
        for name in ("first", "second"):
            rank.window(name, 1, np.int32).put(0, 0, 1)
            rank.signal(f"{name} flag", 1).set(0, 0, rank.id)

    assert kinds(ranks.check(program, 2, schedules=2)) == ["race"] * 2 + ["signal-race"] * 2


def test_a_hidden_helper_shows_its_callers():
    def store(window, row):
        __tracebackhide__ = True
        window.put(0, row, 1)

    def require(condition):
        __tracebackhide__ = True
        assert condition

    def program(rank):
        window = rank.window("w", 2, np.int32)
        store(window, 0)
        store(window, 1)
        require(rank.id != 0)
        require(rank.id != 1)

    findings, first = ranks.check(program, 2, schedules=2).findings, program.__code__.co_firstlineno
    assert len(findings) == 4
    for line in (f".py:{first + 2})", f".py:{first + 3})", f" {first + 4},", f" {first + 5},"):
        assert sum(line in finding.message for finding in findings) == 1


def claim(rank):
    rank.signal("next", 1).fetch_add(0, 0, 1)


def endless(rank):
    while True:
        rank.sync()


def drifting(rank, calls=itertools.count()):  # noqa: B008
    signal = rank.signal("next", 1)
    if next(calls) >= rank.size:  # in every run but the first
        rank.fence()
    signal.fetch_add(0, 0, 1)


def long(rank):
    for _ in range(60):
        rank.sync()


@pytest.mark.parametrize(
    ("program", "size", "options", "limit", "reason"),
    [
        (claim, 3, {"schedules": 5}, {}, "the bound on schedules, 5"),
        (claim, 3, {}, {"search._STEPS_FOR_A_PROOF": 20}, "20 steps in all: use fewer ranks"),
        (claim, 2, {}, {"search._STEPS_FOR_A_PROOF": 1}, "steps in all: use a shorter program"),
        (endless, 1, {"max_steps": 9, "schedules": 1}, {}, "a run passed max_steps, 9"),
        (long, 1, {"schedules": 1}, {"walk._DEEPEST": 50}, "the limit of 50 steps"),
        (drifting, 2, {"schedules": 9}, {}, "not deterministic"),
    ],
)
def test_a_search_that_is_cut_short_says_why(program, size, options, limit, reason, monkeypatch):
    for name, value in limit.items():
        monkeypatch.setattr(f"ranks._search.{name}", value)
    report = ranks.check(program, size, exhaustive=True, **options)
    assert not report.exhaustive and reason in report.cut_short


def test_a_proof_says_what_it_covers():
    report = ranks.check(claim, 3, exhaustive=True, schedules=6)
    assert report.cut_short is None
    assert report.coverage.endswith("for 3 ranks and these arguments, under this memory model")


def into_rows(rank, count):
    window, signal = rank.window("w", count, np.int32), rank.signal("s", 1)
    for row in range(count):
        window.put_signal(1 - rank.id, row, 1, signal, 0)
    signal.wait(0, "==", count)
    window.read(slice(None))


def into_columns(rank, count, rows=0):
    window, signal = rank.window("w", (128, count), np.int32), rank.signal("s", count)
    for column in range(count):
        window.put(1 - rank.id, (rows, column), 1)
    rank.fence()
    signal.add(1 - rank.id, slice(None))
    signal.wait(slice(None), "==", 1)
    for column in range(count):
        window.read((rows, column))


def into_whole_columns(rank, count):
    into_columns(rank, count, slice(None))


def calls_made(work):
    """A measure of work that, unlike time, is the same in every run."""
    calls = itertools.count()
    sys.setprofile(lambda *_: next(calls))
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(calls)


@pytest.mark.parametrize("program", [into_rows, into_columns, into_whole_columns])
def test_the_work_of_a_proof_grows_as_the_number_of_puts(program):
    def prove(count):
        report = ranks.check(program, 2, args=(count,), exhaustive=True)
        assert (report.ok, report.exhaustive, report.schedules) == (True, True, 1)

    assert calls_made(lambda: prove(400)) < 4.4 * calls_made(lambda: prove(100))


@pytest.mark.parametrize("clash", [0, 37, 99])
def test_a_race_is_found_among_many_puts_into_one_row(clash):
    def program(rank):
        window = rank.window("w", (2, 101), np.int32)
        for column in range(100) if rank.id == 0 else (100, clash):
            window.put(0, (1, column), 1)

    [finding] = ranks.check(program, 2, schedules=1).findings
    assert f"row 1, column {clash}," in finding.message


def test_rows_that_shared_many_puts_are_told_apart_again():
    def program(rank, row):
        window = rank.window("w", (3, 51), np.int32, fill=0)
        if rank.id == 0:
            for column in range(50):
                window.put(0, (slice(None), column), 1)
            window.read(([0, 0, 0], 50))
        else:
            window.put(0, (row, 50), 1)

    verdicts = [ranks.check(program, 2, args=(row,), schedules=4).ok for row in (0, 1)]
    assert verdicts == [False, True]


def test_checks_in_several_threads_restore_the_collectors_threshold():
    before = gc.get_threshold()
    entered, released = [[threading.Event() for _ in range(2)] for _ in range(2)]

    def hold(rank, number):
        entered[number].set()
        assert released[number].wait(60)

    threads = [
        threading.Thread(target=ranks.run, args=(hold, 1), kwargs={"args": (number,)})
        for number in range(2)
    ]
    for thread, event in zip(threads, entered, strict=True):
        thread.start()
        assert event.wait(60)
    for thread, event in zip(threads, released, strict=True):  # the first to start ends first
        event.set()
        thread.join()
    assert gc.get_threshold() == before


def test_a_via_that_calls_an_operation_is_told_to_be_pure():
    def program(rank):
        x = rank.window("x", 2, np.int32, fill=1)
        rank.copy(x.at(0), via=lambda: x.read(1))

    (finding,) = ranks.check(program, 1, schedules=1).findings
    assert "via called an operation of ranks" in finding.message
