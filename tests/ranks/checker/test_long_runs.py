"""What keeps a long run small and quick changes no verdict, and does keep it so."""

import gc
import sys
import tracemalloc

import numpy as np
import pytest

import ranks
from ranks._checker import checker, order, pasts, windows
from ranks._job import Job
from ranks._search.attempt import attempt
from ranks._search.schedules import Sampled
from ranks._sim import launch, sightings
from ranks._sim.operation import Operation
from tests.ranks.checker.test_proof import assert_same_as_brute_force
from tests.ranks.checker.tiny import core_programs


def tidy_up_at_every_step(monkeypatch):
    event, note = checker.Checker._event, launch.Launch.note

    def reclaim_first(self, operation):
        self._reclaim_bits()
        return event(self, operation)

    def merge_afterwards(self, writer, *args, **options):
        note(self, writer, *args, **options)
        self._merge_notes(writer.number)

    monkeypatch.setattr(checker.Checker, "_event", reclaim_first)
    monkeypatch.setattr(launch.Launch, "note", merge_afterwards)
    monkeypatch.setattr(order, "_FEWEST_BITS", 8)
    monkeypatch.setattr(order, "_MOST_BITS_OF_INTS", 8)  # so that both forms of a past meet
    monkeypatch.setattr(pasts, "_MOST_LISTED", 3)
    monkeypatch.setattr(windows, "_LONGEST_HISTORY", 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "generate",
    [core_programs.shared_queues, core_programs.copies_from_signals, core_programs.anything],
)
def test_tidying_up_changes_no_verdict(generate, monkeypatch):
    tidy_up_at_every_step(monkeypatch)
    assert_same_as_brute_force(generate, range(12))


def kinds(program, *args, **options):
    return sorted(each.kind for each in ranks.check(program, 1, args=args, **options).findings)


@pytest.mark.parametrize(("row", "expected"), [(700, []), (701, ["race"])])
def test_a_quiet_covers_just_the_puts_that_it_has_heard_of(row, expected):
    def program(rank):
        rows, issued = rank.window("rows", 1500, np.int32, fill=0), rank.signal("issued", 2)

        def kernel(core):
            if core.index == 1:
                issued.wait(1, "==", 1)
                rank.quiet()
                rows.read(row)
                return
            for i in range(1500):
                rows.put(0, i, np.int32(1))
                if i == 700:
                    issued.add(0, 1, queue=1)

        rank.launch(kernel, 2)

    assert kinds(program, schedules=2) == expected


@pytest.mark.parametrize("stray", [None, 0, 40, 99])
def test_a_write_races_with_any_one_of_many_copies_of_a_row(stray):
    def program(rank):
        source, rows = rank.window("source", 1, np.int32, fill=1), rank.window("w", 100, np.int32)
        for i in range(100):
            rank.copy(rows.at(i), source.at(0), queue=int(i == stray))
        rank.quiet(0)
        source.write(0, np.int32(2))

    assert kinds(program, schedules=1) == ([] if stray is None else ["race"])


def test_an_idle_after_very_many_copies_waits_only_for_their_landing(monkeypatch):
    monkeypatch.setattr(sightings, "_MOST_COPIES", 4)

    def program(rank, completes):
        count, rows = rank.signal("count", 1), rank.window("w", 50, np.int32)
        for i in range(50):
            rank.copy(rows.at(i), count.at(0))
            count.fetch_add(0, 0, 0)
        if completes:
            rank.quiet()
        rank.idle()

    assert kinds(program, False, schedules=4) == []
    assert kinds(program, True, schedules=1) == ["deadlock"]


def test_each_core_of_a_launch_counts_towards_the_step_limit():
    started = []

    def program(rank):
        while True:
            rank.launch(started.append, 100)

    run = attempt(Job(program, 1, (), max_steps=1000), Sampled(0, 0).scheduler())
    assert run.ending == "step limit" and len(started) == 1000


def test_a_slot_does_not_keep_the_operations_of_many_rounds():
    def program(rank, rounds):
        slots = rank.signal("s", 100)
        for _ in range(rounds):
            slots.add(0, slice(None))
            rank.quiet()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = ranks.run(program, 1, args=(4,))[0]
        after = ranks.run(program, 1, args=(40,))[0]
    finally:
        tracemalloc.stop()
    assert after - before < 36 * 100 * sys.getsizeof(Operation("add", (0, 0), 0, None, 0))


def copies_of_one_row(rank, count):
    source, rows = rank.window("source", 1, np.int32, fill=1), rank.window("w", count, np.int32)
    for i in range(count):
        rank.copy(rows.at(i), source.at(0))


def copies_from_a_signal(rank, count):
    signal, rows = rank.signal("s", 1), rank.window("w", count, np.int32)
    signal.fetch_add(0, 0, 1)
    for i in range(count):
        rank.copy(rows.at(i), signal.at(0))


def one_copy_of_many_units(rank, count):
    source = rank.window("source", (1, count), np.int32, fill=1)
    polled = rank.window("polled", (1, count), np.int32, fill=0, atomic_bytes=4)
    rank.copy(polled.at(0), source.at(0))


def updates_of_one_line(rank, count):
    line = rank.signal("line", 2, line_bytes=64)
    for i in range(count):
        line.fetch_add(0, 0, 1)
        line.write(1, i)


@pytest.mark.parametrize(
    "program",
    [copies_of_one_row, copies_from_a_signal, one_copy_of_many_units, updates_of_one_line],
)
def test_the_work_grows_with_the_length_of_the_run(program):
    def calls(count):
        events, earlier = [], sys.getprofile()
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            run = attempt(Job(program, 1, (count,)), Sampled(0, 0).scheduler())
        finally:
            sys.setprofile(earlier)
        assert not run.faults
        return events.count("call")

    assert calls(800) < 5 * calls(200)


@pytest.mark.parametrize("exhaustive", [False, True])
def test_the_records_of_a_finished_run_are_freed_without_a_collection(exhaustive):
    def program(rank):
        inbox, ready = rank.window("inbox", 1, int), rank.signal("ready", 1)
        inbox.put_signal(1 - rank.id, 0, rank.id, ready, 0)
        ready.wait(0, "==", 1)
        return [inbox.read(0) for _ in range(2)]  # a proof follows the code of a repeated read

    def operations():  # only young objects, or the whole suite's would be listed
        return sum(type(each) is Operation for each in gc.get_objects(generation=0))

    gc.disable()
    try:
        before = operations()
        assert ranks.check(program, 2, schedules=4, exhaustive=exhaustive).ok
        assert operations() == before
    finally:
        gc.enable()
