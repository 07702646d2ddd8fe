"""A polling loop is proved only if it can be shown to repeat itself. Any other says why not."""

import collections
import contextlib
import dataclasses
import enum
import functools
import itertools
import math
import operator
import random
import sys
import time
import types
import typing

import numpy as np
import pytest

import ranks
from ranks._job import Job
from ranks._search.exhaustive import Exploration

TRIES = 2000  # more than any schedule lets a poller spin, so that no sample finds these out
PROVED, UNPROVED = [], []
left_in_a_global = 0


def proved(poll):
    PROVED.append(poll)


def unproved(reason):
    return lambda poll: UNPROVED.append(pytest.param(poll, reason, id=poll.__name__))


def read_after(rank, poll):
    """Races if the poll gives up."""
    inbox, ready = rank.window("inbox", 1, np.int32, fill=0), rank.signal("ready", 2)
    if rank.id == 0:
        inbox.put_signal(1, 0, 7, ready, 0)
    else:
        poll(rank, ready)
        inbox.read(0)


def spend_in_turn(ready, spend):
    while not ready.read(0) and spend():
        pass


class Slotted:
    __slots__ = ("left",)

    def __init__(self):
        self.left = TRIES

    def spend(self):
        self.left -= 1
        return self.left > 0

    __call__ = __bool__ = spend


@unproved("it changes 'budget'")
def in_slots(rank, ready):
    budget = Slotted()
    while not ready.read(0) and budget.spend():
        pass


@unproved("it changes 'spend'")
def in_a_callable(rank, ready):
    spend_in_turn(ready, Slotted())


@unproved("it changes 'spend'")
def in_a_bound_method(rank, ready):
    spend_in_turn(ready, Slotted().spend)


@unproved("it changes 'budget'")
def behind_a_special_method(rank, ready):
    budget = Slotted()
    while not ready.read(0) and budget:
        pass


@unproved("it changes 'budget'")
def in_a_list_subclass(rank, ready):
    class Budget(list):
        def __iter__(self):
            return iter(())

    budget = Budget()
    budget.left = TRIES
    while not ready.read(0) and budget.left:
        budget.left -= 1


@unproved("it changes 'spend'")
def in_a_closure(rank, ready):
    def make():
        left = TRIES

        def spend():
            nonlocal left
            left -= 1
            return left

        return spend

    spend_in_turn(ready, make())


@unproved("it changes 'spend'")
def in_a_default(rank, ready):
    spend_in_turn(ready, lambda left=[0, *[1] * TRIES]: left.pop())


@unproved("it changes 'spend'")
def in_a_builtin_method(rank, ready):
    spend_in_turn(ready, [0, *[1] * TRIES].pop)


@unproved("it changes 'spend'")
def in_a_function_attribute(rank, ready):
    def spend():
        spend.left -= 1
        return spend.left

    spend.left = TRIES
    spend_in_turn(ready, spend)


@unproved("it changes 'Budget'")
def in_a_class(rank, ready):
    class Budget:
        left = TRIES

    while not ready.read(0) and Budget.left:
        Budget.left -= 1


@unproved("it changes 'settings'")
def in_a_module(rank, ready):
    settings = types.ModuleType("settings")
    settings.left = TRIES
    while not ready.read(0) and settings.left:
        settings.left -= 1


@unproved("it changes 'left_in_a_global'")
def in_a_global(rank, ready):
    global left_in_a_global
    left_in_a_global = TRIES
    while not ready.read(0) and left_in_a_global:
        left_in_a_global -= 1


@unproved("it changes 'rank'")
def on_the_rank(rank, ready):
    rank.left = TRIES
    while not ready.read(0) and rank.left:
        rank.left -= 1


@unproved("it changes 'nest'")
def deep_down(rank, ready):
    nest = [{"a": ([collections.deque([[np.array(TRIES)]])],)}]
    while not ready.read(0) and nest[0]["a"][0][0][0][0]:
        nest[0]["a"][0][0][0][0] -= 1


@unproved("it changes 'seen'")
def in_a_call_that_has_begun(rank, ready):
    seen = []
    while True:
        seen.append(ready.read(0))
        if seen[-1] or len(seen) > TRIES:
            return


@unproved("it uses 'spend', whose state cannot be seen")
def in_an_iterator(rank, ready):
    spend_in_turn(ready, functools.partial(next, iter(range(TRIES, -1, -1))))


@unproved("it uses 'monotonic'")
def on_the_clock(rank, ready):
    deadline = time.monotonic() + 1000
    while not ready.read(0) and time.monotonic() < deadline:
        pass


@unproved("it uses 'random'")
def by_chance(rank, ready):
    while not ready.read(0) and random.random() > 1e-12:
        pass


@unproved("it uses 'getattr'")
def by_a_computed_name(rank, ready):
    budget, name = Slotted(), "spend"
    while not ready.read(0) and getattr(budget, name)():
        pass


@unproved("whose state cannot be seen")
def in_an_iterator_of_numpys(rank, ready):
    tries = np.ndindex(TRIES)
    spend_in_turn(ready, lambda: next(tries, None))


@unproved("whose state cannot be seen")
def behind_vectorize(rank, ready):
    budget = Slotted()
    spend_in_turn(ready, functools.partial(np.vectorize(lambda _: budget(), otypes=[bool]), 0))


@unproved("whose state cannot be seen")
def behind_a_ufunc(rank, ready):
    budget = Slotted()
    spend_in_turn(ready, functools.partial(np.frompyfunc(lambda _: budget(), 1, 1), 0))


@unproved("it changes 'guard'")
def behind_contextlib(rank, ready):
    guard = contextlib.nullcontext(Slotted())

    def spend():
        with guard as budget:
            return budget.spend()

    while not ready.read(0) and guard and spend():
        pass


@unproved("it matches a class pattern")
def behind_a_pattern(rank, ready):
    def spend(settings=types.SimpleNamespace(budget=Slotted())):  # noqa: B008
        match settings:
            case types.SimpleNamespace(budget=budget):
                return budget.spend() or True

    spend_in_turn(ready, spend)


@unproved("it uses 'attrgetter'")
def behind_attrgetter(rank, ready):
    settings = types.SimpleNamespace(budget=Slotted())
    spend_in_turn(ready, lambda: operator.attrgetter("budget")(settings).spend())


@unproved("it changes 'error'")
def in_an_attribute_kept_in_c(rank, ready):
    error = TimeoutError(TRIES)
    while not ready.read(0) and error.args[0]:
        error.args = (error.args[0] - 1,)


@unproved("it changes 'holder'")
def on_a_partial(rank, ready):
    holder = functools.partial(int)
    holder.left = TRIES
    while not ready.read(0) and holder.left:
        holder.left -= 1


@unproved("it changes 'head'")
def behind_a_view(rank, ready):
    head = np.array([0, TRIES])[:1]
    while not ready.read(0) and head.base[1]:
        head.base[1] -= 1


@unproved("it uses 'datetime64'")
def on_numpys_clock(rank, ready):
    end = np.datetime64("now") + np.timedelta64(1, "h")
    while not ready.read(0) and np.datetime64("now") < end:
        pass


@unproved("it imports")
def imported_in_the_loop(rank, ready):
    while not ready.read(0):
        from time import monotonic

        if monotonic() < 0:
            return


@unproved("profile")
def in_the_profile(rank, ready):
    while not ready.read(0) and len(rank.profile()) < TRIES:
        pass


@unproved("a `for` loop")
def in_an_outer_for(rank, ready):
    for _ in itertools.repeat(None, TRIES):
        slot = 0
        while True:
            if ready.read(slot):
                return
            if (slot := slot + 1) == 2:
                break


@unproved("a `for` loop")
def in_a_for_behind_try(rank, ready):
    for _ in [None] * TRIES:
        try:
            raise KeyError
        except KeyError:
            if ready.read(0):
                return


@unproved("a `for` loop")
def in_a_callers_for(rank, ready):
    def once():
        while True:
            return ready.read(0)

    for _ in [None] * TRIES:
        if once():
            return


@unproved("a built-in repeats it")
def in_map(rank, ready):
    any(map(lambda _: ready.read(0), [None] * TRIES))  # noqa: C417


@unproved("a built-in repeats it")
def in_a_generators_consumer(rank, ready):
    def turns():
        while not ready.read(0):
            yield

    list(itertools.islice(turns(), TRIES))


@unproved("it issues or changes something")
def with_a_heartbeat(rank, ready):
    while not ready.read(0):
        ready.add(0, 1)
        rank.quiet()


@proved
def plain(rank, ready):
    while not ready.read(0):
        pass


@proved
def with_pauses(rank, ready):
    pause = 1e-9
    while not ready.read(0):
        time.sleep(pause := min(2 * pause, math.sqrt(1e-17)))
        rank.fence()


@proved
def beside_things_that_it_does_not_use(rank, ready):
    unused = np.random.default_rng(0), iter(()), sys.stdout
    for _ in unused[:1]:
        while not ready.read(0):
            pass


@proved
def through_objects(rank, ready):
    class Slot(enum.IntEnum):
        FIRST = 0

    @dataclasses.dataclass(frozen=True)
    class Flag:
        signal: ranks.Signal
        where: tuple

        @property
        def is_up(self):
            return bool(self.signal.read(int(self.where.slot)))

    flag = Flag(ready, collections.namedtuple("Where", "slot")(Slot.FIRST))
    while not flag.is_up:
        pass


@proved
def with_numpy_and_a_phase(rank, ready):
    while True:
        with rank.phase("poll"), contextlib.suppress(KeyError):
            if np.any(ready.read(slice(None)) > 0):
                return


@proved
def with_a_whole_for_in_each_turn(rank, ready):
    while not ready.read(0):
        for pause in [each / 1e9 for each in range(2)]:
            time.sleep(pause)


@proved
def with_an_answer_held_by_an_expression(rank, ready):
    while ready.read(0) + ready.read(1) < 1:
        pass


class State(enum.IntEnum):
    EMPTY, FULL = 0, 1


class Wanted(typing.Generic[typing.TypeVar("T")]):
    values = {1: "full"}.keys()


@proved
def with_everyday_helpers(rank, ready):
    wanted = Wanted()
    while State(ready.read(0)) is State.EMPTY and operator.contains(wanted.values, 1):
        pass


@proved
def by_waiting_again(rank, ready):
    while 0 not in ready.wait_any([0, 1], ">=", [1, 0]):
        pass


@pytest.mark.parametrize("poll", PROVED)
def test_a_loop_that_only_polls_is_proved(poll):
    report = ranks.check(read_after, 2, args=(poll,), exhaustive=True, schedules=40)
    assert (report.findings, report.cut_short, report.exhaustive) == ([], None, True)


@pytest.mark.parametrize(("poll", "reason"), UNPROVED)
def test_a_loop_that_may_give_up_is_not(poll, reason):
    report = ranks.check(read_after, 2, args=(poll,), exhaustive=True, schedules=40)
    assert not report.exhaustive
    assert "the polling loop at test_polling_proofs.py:" in report.cut_short
    assert reason in report.cut_short
    assert report.cut_short in str(report).splitlines()[-1]


def test_an_answer_held_by_an_expression_is_part_of_the_state():
    """The sum is 3 only if slot 0 was read before it was cleared, and slot 1 after it was set."""

    def program(rank):
        flags = rank.signal("flags", 2)
        if rank.id == 0:
            for slot, step in [(0, 1), (0, -1), (1, 2)]:
                flags.fetch_add(1, slot, step)
        else:
            while (total := flags.read(0) + flags.read(1)) < 2:
                pass
            assert total == 2

    report = ranks.check(program, 2, exhaustive=True)
    assert ([finding.kind for finding in report.findings], report.exhaustive) == (["error"], True)


@pytest.mark.parametrize("tries", [2, 3, 6])
def test_a_budget_held_by_an_expression_is_part_of_the_state(tries):
    """In the last two turns the list is the same, and only the value taken from it differs."""

    def program(rank):
        ready = rank.signal("ready", 1)
        if rank.id == 0:
            ready.add(1, 0, 100)
            return None
        left = list(range(1, tries + 1))
        left.insert(0, 0)

        def take():
            taken, left[:] = left[-1], left[:-1] or [0]
            return taken

        while take() > (seen := ready.read(0)):
            pass
        return seen

    results = {
        run.results[1] for run, _ in Exploration(Job(program, 2)) if run.ending == "finished"
    }
    assert results == {0, 100}


def test_a_turn_that_finds_nothing_makes_no_branch():
    """However often the loop turns before the add lands, that is one behaviour."""

    def program(rank):
        ready = rank.signal("ready", 1)
        if rank.id == 0:
            ready.add(1, 0)
        while rank.id and not ready.read(0):
            pass

    assert sum(run.ending == "finished" for run, _ in Exploration(Job(program, 2))) == 1


def test_a_debuggers_trace_function_is_put_back():
    def debugger(frame, event, argument):
        return None

    earlier = sys.gettrace()
    sys.settrace(debugger)
    try:
        report = ranks.check(read_after, 2, args=(PROVED[0],), exhaustive=True, schedules=10)
        assert report.exhaustive and sys.gettrace() is debugger
    finally:
        sys.settrace(earlier)
