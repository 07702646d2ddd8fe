"""`ranks.mutate`, against what `ranks.check` says once the lines are deleted from the source."""

import dataclasses
import random
import re
import signal
import textwrap
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import ranks

COMBINE = Path(__file__).parents[2] / "examples" / "kernels" / "combine.py"
HEAD = """\
import ranks
def main(rank):
    box = rank.window("box", 2, "int32", fill=0)
    ready = rank.signal("ready", 2)
    peer = (rank.id + 1) % rank.size
"""
KERNEL = """\
def kernel(core):
    load, store = core.pipe("MTE2"), core.pipe("MTE3")
    row = core.scratch("row", 2, "int32", fill=0)
{}
rank.launch(kernel, {})
"""


def source_of(*bodies):
    return HEAD + "".join(textwrap.indent(textwrap.dedent(body), "    ") for body in bodies)


def kernel(body, cores=1):
    return KERNEL.format(textwrap.indent(textwrap.dedent(body), "    "), cores)


def program(source, without=()):
    lines = source.splitlines()
    for number in without:
        lines[number - 1] = re.sub(r"\S.*", "pass", lines[number - 1])
    namespace = {"__name__": "mine"}
    exec(compile("\n".join(lines), "mine.py", "exec"), namespace)
    return namespace["main"]


def mutate(*bodies, size=2, **options):
    return ranks.mutate(program(source_of(*bodies)), size, **{"schedules": 16} | options)


def numbers(omission):
    return tuple(line for _, line in omission.lines)


def headline(finding):
    return f"{finding.kind}: {finding.message.splitlines()[0]}"


def require_what_deletion_shows(source, omission, schedules=8):
    # A fault is looked for in a short sample, since a proof would go on to list all the others.
    options = {"schedules": schedules} if omission.needed else {"exhaustive": True}
    deleted = ranks.check(program(source, numbers(omission)), 2, **options)
    assert omission.needed == (not deleted.ok), f"{omission}\n{deleted}\n{source}"
    assert omission.proved == (deleted.ok and deleted.exhaustive)
    if omission.needed:
        assert omission.finding.replay is None and "token" not in omission.finding.message
        assert omission.reason == headline(omission.finding)
        assert what_and_where(omission.finding) in map(what_and_where, deleted.findings)


def what_and_where(finding):
    lines = set(re.findall(r"mine\.py:(\d+)", headline(finding)))
    return finding.kind, lines if finding.kind != "deadlock" else None


# A comment gives the finding that a line prevents, or "none". Lines with one letter go together.
CASES = {
    "fence, quiet and wait": """
        box.put(peer, 0, 7)
        rank.fence()  # race
        ready.add(peer, 0)
        rank.quiet()  # none
        ready.wait(0, ">=", 1)  # race
        assert box.read(0) == 7
    """,
    "each of two stands in for the other": """
        box.put(peer, 0, 7)
        rank.quiet()  # race
        rank.sync()  # none
        rank.sync()  # none
        box.read(0)
    """,
    "a sync that ranks reach at different lines": """
        if rank.id == 0:
            box.put(1, 0, 7)
            rank.barrier()  # race A
            rank.sync()  # none B
        else:
            rank.sync()  # race A
            box.read(0)
            rank.sync()  # none B
    """,
    "the syncs of two teams": """
        own = rank.team([rank.id])
        box.write(0, 7)
        if rank.id:
            own.sync()  # none
        rank.sync()  # race
        box.get(peer, 0)
    """,
    "a wait for any, and a wait for data": """
        polled = rank.window("polled", 1, "int32", fill=0, atomic_bytes=4)
        box.put_signal(peer, 0, 7, ready, 1)
        box.put(peer, 1, 8)
        rank.fence()  # race
        polled.put(peer, 0, 1)
        ready.wait_any([0, 1], "==", 1)  # race
        box.read(0)
        polled.wait(0, "==", 1)  # race
        box.read(1)
        polled.wait(slice(None), "==", 1, timeout=1)  # none
    """,
    "a wait before a reset": """
        ready.add(peer, 0)
        ready.wait(0, "==", 1)  # signal-race
        ready.write(0, 0)
    """,
    "a wait that keeps a counter from overshooting": """
        if rank.id == 0:
            ready.add(1, 0)
            ready.wait(1, "==", 1)  # deadlock
            ready.add(1, 0)
        else:
            ready.wait(0, "==", 1)  # none
            ready.add(0, 1)
    """,
    "a fence that only an assert misses": """
        ready.add(peer, 0)
        rank.fence()  # error
        ready.add(peer, 1)
        while not ready.read(1):
            rank.quiet()  # none
        assert ready.read(0) == 1
    """,
    "a hidden helper": """
        def arrive(slot):
            __tracebackhide__ = True
            return ready.wait(slot, "==", 1)
        box.put_signal(peer, 0, 7, ready, 0)
        ready.add(peer, 1)
        arrive(0)  # race
        arrive(1)  # none
        box.read(0)
    """,
    "a line that few schedules reach": """
        ready.add(peer, 0)
        if ready.read(0):
            box.put(peer, 0, 1)
            rank.fence()  # race
            box.put(peer, 0, 2)
    """,
    "double buffering": kernel("""
        core.set_flag(store, load, 0)  # race A
        core.set_flag(store, load, 1)  # race A
        for half in (0, 1, 0, 1):
            core.wait_flag(store, load, half)  # race A
            rank.copy(row.at(half), 7, queue=load)
            core.set_flag(load, store, half)  # race B
            core.wait_flag(load, store, half)  # race B
            rank.copy(box.at(half), row.at(half), queue=store)
            core.set_flag(store, load, half)  # race A
        core.wait_flag(store, load, 0)  # race A
        core.wait_flag(store, load, 1)  # race A
        core.set_flag(store, load, 0)  # none C
        core.wait_flag(store, load, 0)  # none C
    """),
    "a loop that polls by a copy": "ready.add(peer, 0)\n"
    + kernel("""
        while True:
            rank.copy(row.at(0), ready.at(0), queue=load)
            core.set_flag(load, core.scalar)  # race A
            core.wait_flag(load, core.scalar)  # race A
            if row.read(0):
                break
            core.order(store, store)  # none
            rank.idle()
    """),
    "cores": kernel(
        """
        rank.copy(box.at(core.index), 1, queue=store)
        core.order(store, store)  # race
        rank.copy(box.at(core.index), 2, queue=store)
        core.order(load, store)  # none
        core.order(store, core.scalar)  # race
        if core.index:
            core.sync()  # race A
        else:
            core.sync()  # race A
        box.read(1 - core.index)
        core.sync()  # none
        """,
        cores=2,
    ),
}


@pytest.mark.parametrize("body", CASES.values(), ids=CASES)
def test_each_verdict_is_what_deleting_the_lines_gives(body):
    source, marked = source_of(body), defaultdict(tuple)
    for number, line in enumerate(source.splitlines(), 1):
        if mark := re.search(r"# ([\w-]+)( [A-Z])?$", line):
            marked[mark[1], mark[2] or number] += (number,)
    report = ranks.mutate(program(source), 2, exhaustive=True)
    assert report.baseline == ranks.check(program(source), 2, exhaustive=True)
    found = [(numbers(o), o.finding.kind if o.finding else "none") for o in report.omissions]
    assert found == [(lines, kind) for (kind, _), lines in marked.items()]
    for omission in report.omissions:
        require_what_deletion_shows(source, omission)
        for half in omission.parts if omission.kind == "flag pair" else ():
            require_what_deletion_shows(source, half, schedules=1)


def random_body(draw):
    """Rounds of a ring, each closed in one of several ways, with further order strewn in."""
    closings = (
        ["rank.fence()", "ready.add(peer, 0)", "ready.wait(0, '>=', {})"],
        ["ready.add(peer, 0)", "rank.quiet()", "rank.sync()"],
        ["ready.add(peer, 0)", "rank.barrier()"],
    )
    lines = []
    for number in range(1, 4):
        lines.append(f"box.put(peer, {number % 2}, {number})")
        lines += [line.format(number) for line in draw.choice(closings)]
        lines += draw.choice([[f"box.read({number % 2})"], []])
    for _ in range(2):
        extra = draw.choice(["rank.fence()", "rank.quiet()", "rank.sync()", "rank.barrier()"])
        lines.insert(draw.randrange(len(lines)), extra)
    return "\n".join(lines)


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 40))]
)
def test_random_programs_agree_with_deletion(seed):
    source = source_of(random_body(random.Random(seed)))
    report = ranks.mutate(program(source), 2, exhaustive=True)
    calls = re.findall(r"\.(fence|quiet|sync|barrier|wait)\(", source)
    assert [omission.kind for omission in report.omissions] == calls
    for omission in report.omissions:
        require_what_deletion_shows(source, omission)


def test_the_combine_kernel_needs_all_its_points_and_each_half_of_its_flags():
    source = COMBINE.read_text()
    report = ranks.mutate(program(source), 2, schedules=2)
    halves = [half for omission in report.omissions for half in omission.parts]
    assert (len(report.needed), report.needless, len(halves)) == (12, (), 16)
    assert {omission.finding.kind for omission in report.omissions} == {"race"}
    assert {(half.kind, half.finding.kind) for half in halves} == {
        ("set_flag", "flag"),
        ("wait_flag", "flag"),
    }
    assert str(report).count("without only the") == 16


@pytest.mark.slow
def test_the_combine_kernel_agrees_with_deletion():
    source = COMBINE.read_text()
    for omission in ranks.mutate(program(source), 2, schedules=2).omissions:
        for each in (omission, *omission.parts):
            require_what_deletion_shows(source, each, schedules=1)


def test_a_flag_is_paired_with_a_line_that_the_sample_of_the_program_missed():
    body = """
        core.set_flag(load, store)
        if core.index == 0 and ready.read(0):
            core.wait_flag(load, store)
        else:
            core.wait_flag(load, store)
        ready.fetch_add(rank.id, 0, 1)
    """
    source = source_of(kernel(body, 2))
    widths = set()
    for seed in range(24):
        [pair] = ranks.mutate(program(source), 1, schedules=1, seed=seed).omissions
        widths.add(len(pair.lines))
        assert not pair.needed
    assert widths == {2, 3}


@pytest.mark.parametrize(
    ("before", "after", "enough", "words"),
    [
        ("box.write(0, 1)", "box.get(peer, 0)", "rank.sync()", "a sync alone would do: proved"),
        ("box.put(peer, 0, 1)", "box.put(peer, 0, 2)", "rank.quiet()", "a quiet of each queue"),
        ("box.put(peer, 0, 1)", "box.read(0)", None, ""),
    ],
)
def test_half_a_barrier_may_be_enough(before, after, enough, words):
    [barrier] = mutate(f"{before}\nrank.barrier()\n{after}", exhaustive=True).needed
    assert [part.kind for part in barrier.parts] == ["quiet", "sync"]
    for part, rest in zip(barrier.parts, ["rank.sync()", "rank.quiet()"], strict=True):
        replaced = ranks.check(program(source_of(f"{before}\n{rest}\n{after}")), 2, exhaustive=True)
        assert (not part.needed) == replaced.ok == (rest == enough)
    assert words in str(barrier) and ("would do" in str(barrier)) == bool(enough)


@pytest.mark.parametrize(
    "use",
    [
        "return ready.wait(0, '!=', 0)",
        "return {5: 'five'}[ready.wait(0, '!=', 0)]",
        "assert ready.wait(0, '!=', 0) == ready.read(0)",
        "[slot] = ready.wait_any([0, 1], '>', 0)",
        "try: x = ready.wait(1, '>', 0, timeout=1)\nexcept ranks.Timeout: pass",
    ],
)
def test_a_wait_whose_value_is_used_is_needed_and_no_crash_is_blamed(use):
    [wait] = mutate(f"ready.set(peer, 0, 5)\n{use}").omissions
    assert (wait.needed, wait.finding) == (True, None)
    assert "uses that value" in wait.reason


def test_a_wait_whose_value_is_used_still_shows_its_race():
    [wait] = mutate("""
        box.put_signal(peer, 1, 7, ready, 0, -2)
        row = -1 - ready.wait(0, "!=", 0)
        assert box.read(row) == 7
    """).omissions
    assert wait.finding.kind == "race" and "row 1 of window 'box'" in wait.reason


def test_a_result_that_changes_is_a_difference():
    source = source_of("ready.add(peer, 0)\nready.wait(0, '==', 1)\nreturn {'n': ready.read(0)}")
    deleted = [ranks.run(program(source, [7]), 2, seed=seed) for seed in range(4)]
    assert any({"n": 0} in results for results in deleted)
    [wait] = ranks.mutate(program(source), 2, schedules=8).omissions
    assert (wait.needed, wait.finding) == (True, None)
    assert re.fullmatch(r"rank \d returns {'n': 0}, not {'n': 1}", wait.reason)


@pytest.mark.parametrize("options", [{"exhaustive": True}, {"schedules": 40}], ids=str)
def test_results_that_depend_on_the_schedule_differ_only_if_they_are_new(options):
    report = mutate(
        """
        rank.fence()
        while ready.compare_swap(0, 0, 0, 1):
            rank.idle()
        ticket = ready.read(1, peer=0)
        ready.add(0, 1)
        rank.fence()
        ready.set(0, 0, 0)
        return ticket
        """,
        **options,
    )
    assert [omission.needed for omission in report.omissions] == [False, True]
    assert report.needed[0].reason.startswith("the ranks return [0, 0], as in none of ")


@pytest.mark.parametrize("result", ["__import__('time').perf_counter_ns()", "lambda: 0"])
def test_results_that_cannot_be_compared_are_no_difference(result):
    report = mutate(f"rank.fence()\nreturn rank.id and ({result})", exhaustive=True)
    assert (report.needed, report.not_compared) == ((), (1,))
    assert "results of rank 1 vary between runs, and were not compared" in str(report)


def test_the_report_says_what_was_proved_and_that_each_went_alone():
    body = CASES["each of two stands in for the other"]
    assert not ranks.check(program(source_of(body), [9, 10]), 2).ok
    sampled, proved = mutate(body), mutate(body, exhaustive=True)
    assert "no difference: sync at mine.py:9\n  sampled 16 schedules, which is not" in str(sampled)
    assert "no difference: sync at mine.py:9\n  proved for every behaviour" in str(proved)
    assert "2 only sampled. Each was left out alone" in sampled.summary
    assert "Needed: 1 of 3" in proved.summary and "2 proved. Each" in proved.summary
    assert [omission.schedules for omission in sampled.omissions] == [1, 16, 16]
    with pytest.raises(dataclasses.FrozenInstanceError):
        proved.omissions[0].needed = False


def test_a_proof_that_is_cut_short_is_not_called_one():
    ticket = "ready.fetch_add(0, 0, 1)\n"
    own = mutate(ticket * 3 + "rank.fence()", exhaustive=True, schedules=2)
    assert not own.omissions[0].proved and "No proof was tried" in own.summary
    turns = f"for turn in range(3):\n    if turn == rank.id: {ticket}    rank.sync()"
    report = mutate(turns, size=3, exhaustive=True, schedules=2)
    [sync] = report.needless
    assert report.baseline.exhaustive and not sync.proved and "cut short" in sync.reason


def test_a_faulty_program_gets_its_findings_and_no_mutants():
    faulty = program(source_of("box.put(peer, 0, 1)\nrank.sync()\nbox.read(0)"))
    report = ranks.mutate(faulty, 2, schedules=4)
    assert (report.ok, report.omissions) == (False, ())
    assert report.baseline == ranks.check(faulty, 2, schedules=4)
    assert str(report).startswith("race: ") and "Nothing was left out" in str(report)


def test_a_program_with_no_order_says_so():
    report = mutate("box.read(0)")
    assert report.ok and "There is nothing to leave out" in str(report)


def test_a_mutant_that_calls_for_ever_meets_the_step_limit():
    body = """
        ready.add(peer, 0)
        seen = None
        while not seen:
            rank.barrier()
            seen = ready.read(0) if seen is None else seen
    """
    [barrier] = mutate(body, max_steps=500).omissions
    assert "has not ended after 500 steps" in barrier.reason


def test_a_mutant_that_computes_for_ever_is_stopped(monkeypatch):
    monkeypatch.setattr("ranks._mutation.survey._LEAST_PATIENCE", 0.1)
    body = "ready.add(0, 0)\nrank.quiet()\nn = ready.read(0)\nwhile n != 1: n //= 2"
    [quiet] = mutate(body, size=1).omissions
    assert "EndlessLoop" in quiet.reason and 'mine.py", line 9' in quiet.finding.message
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)
    assert signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL


def test_it_runs_outside_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        assert len(pool.submit(mutate, "rank.fence()").result().needless) == 1


def test_it_takes_the_arguments_of_check():
    def nodes(rank, expected):
        assert rank.nodes == expected
        rank.fence()

    calls = []
    options = {"ranks_per_node": 1, "schedules": 3, "progress": lambda: calls.append(1)}
    assert ranks.mutate(nodes, 2, args=((0, 1),), **options).needless and len(calls) == 6
    with pytest.raises(ValueError, match="schedules"):
        ranks.mutate(nodes, 2, schedules=0)
