"""`moecomm check`"""

import inspect
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import ranks
from moecomm import _defaults as defaults
from moecomm._cli.output import console, print_json
from moecomm._cli.progress import progress
from moecomm._cli.status import FAULT, FINE
from moecomm._cli.user_code import Sink, interruptible, output_to
from moecomm._errors import InputError, as_flag
from moecomm._exchange.trial import trial
from moecomm._io.atomic import check_writable
from moecomm._io.distinct import require_distinct
from moecomm._io.rank_zero import only_on_rank_zero
from moecomm._io.targets import as_program, load_object
from moecomm._protocols.base import Protocol
from moecomm._protocols.lookup import PROTOCOLS, protocol_class
from moecomm._report.findings import print_finding, print_omission, verdict
from moecomm._run.rank_count import MOST_RANKS
from moecomm._run.trace_file import trace_file
from moecomm._units import counted

_CHECK_PARAMETERS = inspect.signature(ranks.check).parameters
_DEFAULT_SCHEDULES = _CHECK_PARAMETERS["schedules"].default
_DEFAULT_MAX_STEPS = _CHECK_PARAMETERS["max_steps"].default
_MOST_JOBS = 256  # as in ranks.check

Program = Callable[..., Any]
Found = TypeVar("Found")


def main(options: Namespace) -> int:
    return only_on_rank_zero(partial(_check, options))


def _check(options: Namespace) -> int:
    if options.ranks > MOST_RANKS:
        raise InputError(
            f"-n is {options.ranks}, but the simulator runs at most {MOST_RANKS} ranks: use fewer"
        )
    if (options.jobs or 1) > _MOST_JOBS:
        raise InputError(
            f"--jobs is {options.jobs}, but it must be at most {_MOST_JOBS}: use one a core"
        )
    if options.mutate:
        return _mutate(options)
    if options.trace is not None:
        check_writable(options.trace)
        file = None if options.target in PROTOCOLS else options.target.rpartition(":")[0] or None
        require_distinct(written=[("--trace", options.trace)], read=[("the target", file)])
    try:
        with interruptible():
            if options.replay is None:
                what = "Proving" if options.exhaustive else "Checking"
                report, program = _search(ranks.check, what, options)
            else:
                report, program = _replay(options)
    except ranks.ReplayError as error:
        raise InputError(error) from None
    if options.json:
        print_json(_report_json(report, options))
    else:
        _print_text(report, options, _arguments(program, options))
    return FINE if report.ok else FAULT


def _mutate(options: Namespace) -> int:
    if flag := next(iter(_given(options, "replay", "trace")), None):
        raise InputError(
            f"--{flag} is for one schedule of one program, but --mutate searches many programs: "
            f"leave out --{flag}, or delete the line in question and check without --mutate"
        )
    if options.jobs is not None:
        raise InputError("--mutate runs in one process: leave out --jobs")
    with interruptible():
        report, program = _search(ranks.mutate, "Mutating", options)
    if options.json:
        omissions = [_omission_json(each, options) for each in report.omissions]
        mutation = {"omissions": omissions, "not_compared": report.not_compared}
        print_json(_report_json(report.baseline, options) | mutation)
    else:
        _print_text(report.baseline, options, _arguments(program, options))
        screen = console()
        for omission in report.omissions:
            screen.print()
            print_omission(screen, omission)
        screen.print(f"\n{report.summary}", soft_wrap=True)
    return FINE if report.ok else FAULT


def _program(options: Namespace) -> tuple[Program, tuple[Any, ...]]:
    """The function to run on each rank, and its arguments."""
    target = options.target
    if target in PROTOCOLS:
        return trial, (target, _rounds(options))
    if ":" not in target and not target.endswith(".py"):
        raise InputError(
            f"the target {target!r} is not known: give file.py:function, or a built-in protocol "
            f"({', '.join(PROTOCOLS)})"
        )
    found = load_object(target)
    if isinstance(found, type) and issubclass(found, Protocol):
        return trial, (protocol_class(found), _rounds(options))
    keywords = _given(options, "rounds")
    return partial(as_program(found, target, *keywords), **keywords), ()


def _search(search: Callable[..., Found], what: str, options: Namespace) -> tuple[Found, Program]:
    """The program runs hundreds of times, so what it prints would bury the findings."""
    what = f"{what} {_subject(options)}"
    total = (
        None if options.exhaustive or options.mutate else options.schedules or _DEFAULT_SCHEDULES
    )
    with Sink() as sink, output_to(sink, sink.fileno()):
        program, args = _program(options)
        limits = _given(options, "schedules", "ranks_per_node", "max_steps", "jobs")
        # In a protocol's trial, every pair of ranks talks in every round.
        calls = 50 * _rounds(options) * options.ranks**2
        if program is trial and calls > _DEFAULT_MAX_STEPS:
            limits.setdefault("max_steps", calls)
        with trace_file(options.trace) as trace, progress(what, total) as advance:
            report = search(
                program,
                options.ranks,
                args=args,
                seed=options.seed,
                exhaustive=options.exhaustive,
                progress=advance,
                **({} if trace is None else {"trace": trace}),
                **limits,
            )
    if sink.used:
        print("note: a search hides what the program prints; --replay shows it", file=sys.stderr)
    return report, program


def _replay(options: Namespace) -> tuple[ranks.Report, Program]:
    with output_to(sys.stderr, 2) if options.json else output_to(sys.stdout, 1):
        program, args = _program(options)
        with trace_file(options.trace) as trace:
            report = ranks.replay(
                program,
                options.ranks,
                options.replay,
                args=args,
                ranks_per_node=options.ranks_per_node,
                trace=trace,
            )
    return report, program


def _given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name) is not None}


def _rounds(options: Namespace) -> int:
    """Of a protocol's trial."""
    return int(options.rounds or defaults.CHECK_ROUNDS)


def _subject(options: Namespace) -> str:
    return f"{options.target} on {counted(options.ranks, 'rank')}"


def _arguments(program: Program, options: Namespace) -> str | None:
    """What the proof of a protocol is limited to, besides the number of ranks."""
    if program is not trial:
        return None
    return f"{counted(_rounds(options), 'round')} of a small fixed routing"


def _replay_command(finding: ranks.Finding, options: Namespace) -> str | None:
    if finding.replay is None:
        return None
    target = f"./{options.target}" if options.target.startswith("-") else options.target
    words = ["moecomm", "check", target, "-n", str(options.ranks)]
    for name, value in _given(options, "ranks_per_node", "rounds").items():
        words += [as_flag(name), str(value)]
    return shlex.join([*words, "--replay", finding.replay])


def _print_text(report: ranks.Report, options: Namespace, arguments: str | None) -> None:
    screen = console()
    for finding in report.findings:
        print_finding(screen, finding, _replay_command(finding, options))
        screen.print()
    replayed = options.replay is not None
    last_line = verdict(report, _subject(options), arguments=arguments, replayed=replayed)
    screen.print(last_line, soft_wrap=True)


def _report_json(report: ranks.Report, options: Namespace) -> dict[str, Any]:
    return {
        "ok": report.ok,
        "target": options.target,
        "ranks": options.ranks,
        "findings": [_finding_json(finding, options) for finding in report.findings],
        "schedules": report.schedules,
        "exhaustive": report.exhaustive,
        "cut_short": report.cut_short,
    }


def _finding_json(finding: ranks.Finding, options: Namespace) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "message": finding.message,
        "steps": finding.steps,
        "replay": finding.replay,
        "replay_command": _replay_command(finding, options),
    }


def _omission_json(omission: ranks.Omission, options: Namespace) -> dict[str, Any]:
    return {
        "kind": omission.kind,
        "lines": [{"file": file, "line": line} for file, line in omission.lines],
        "pipes": omission.pipes,
        "needed": omission.needed,
        "finding": _finding_json(omission.finding, options) if omission.finding else None,
        "reason": omission.reason,
        "proved": omission.proved,
        "schedules": omission.schedules,
        "parts": [_omission_json(part, options) for part in omission.parts],
    }
