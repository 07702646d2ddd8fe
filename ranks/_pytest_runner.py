"""Runs one marked test on its ranks, and turns the findings into pytest's outcome."""

import contextlib
import copy
import dataclasses
import inspect
import os
import shlex
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import cloudpickle
import pytest

from ranks._entry import check, replay, run
from ranks._findings import (
    EarlyEnd,
    EndedEarlyError,
    Finding,
    ProtocolError,
    ReplayError,
    SetupError,
)
from ranks._job import require_a_plain_result
from ranks._launch.launch import job_size
from ranks._rank import Rank
from ranks._wording import listed


class _TimedOut(KeyboardInterrupt):
    """Carries pytest-timeout's failure out of a search, which would take it for a finding."""


def run_test(item: pytest.Function, size: int, expect: str | None, options: dict[str, Any]) -> None:
    names = inspect.signature(item.obj).parameters.keys() - {"rank"}
    fixtures = {name: value for name, value in item.funcargs.items() if name in names}
    on_mpi = item.config.getoption("ranks_mpi")
    # MPI sees no race, and would never end a deadlock in which a rank keeps polling.
    if on_mpi and expect not in (None, "error"):
        _skip(f"it expects a finding of kind {expect!r}, which only the simulator is sure to show")
    try:
        if on_mpi:
            findings, verdict = _on_mpi(item, fixtures, size, options), "on the mpi backend"
        else:
            findings, verdict = _simulated(item, fixtures, size, expect, options)
    except (ReplayError, SetupError, _TimedOut) as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    faults = [finding for finding in findings if not isinstance(finding, EarlyEnd)]
    told = "\n\n".join([*(_with_replay_command(fault, item) for fault in faults), verdict])
    if any(fault.kind == expect for fault in faults):
        item.add_report_section("call", "findings", told)
        return
    if not faults and findings and isinstance(end := findings[0], EarlyEnd):
        if end.expected_failure:
            pytest.xfail(end.message)
        _skip(end.message)
    if expect and on_mpi and not faults:
        _skip("it expects an error, but the one schedule that MPI ran showed none")
    if expect:
        kinds = [*dict.fromkeys(repr(fault.kind) for fault in faults)]
        found = f"only {listed(kinds)}" if kinds else "no fault"
        told = f"expected a finding of kind {expect!r}, but found {found}\n\n{told}"
    if expect or faults:
        pytest.fail(told, pytrace=False)


def _skip(reason: str) -> NoReturn:
    raise pytest.skip.Exception(reason, _use_item_location=True)


def _simulated(
    item: pytest.Function,
    fixtures: dict[str, Any],
    size: int,
    expect: str | None,
    options: dict[str, Any],
) -> tuple[list[Finding], str]:
    own = {name: value for name, value in fixtures.items() if _can_be_copied(value)}
    program = _program(item.obj, item.originalname, shared=fixtures)
    if (token := item.config.getoption("ranks_replay")) is not None:
        nodes = options.get("ranks_per_node")
        return replay(program, size, token, args=(own,), ranks_per_node=nodes).findings, "replayed"
    report = check(program, size, args=(own,), **options)
    if report.ok and not expect and options.get("exhaustive") and not report.exhaustive:
        pytest.fail(
            f"no fault in {report.schedules:,} schedules, but the proof was cut short, because "
            f"{report.cut_short}",
            pytrace=False,
        )
    return report.findings, str(report).splitlines()[-1]


def _on_mpi(
    item: pytest.Function, fixtures: dict[str, Any], size: int, options: dict[str, Any]
) -> list[Finding]:
    program = _program(item.obj, item.originalname, shared=fixtures)
    if started := job_size():
        if started != size:
            pytest.skip(f"it needs {size} ranks, but the launcher started {started}")
    elif stuck := [name for name, value in fixtures.items() if not _can_travel(value)]:
        pytest.skip(f"the fixture {stuck[0]!r} cannot be sent to other processes")
    nodes = options.get("ranks_per_node")
    try:
        with _sent_by_value(item):
            run(program, size, args=({},), backend="mpi", ranks_per_node=nodes)
    except ProtocolError as error:
        return error.findings
    return []


def _program(test: Callable[..., Any], name: str, shared: dict[str, Any]) -> Callable[..., None]:
    def program(rank: Rank, own: dict[str, Any]) -> None:
        try:
            require_a_plain_result(name, test(rank=rank, **shared | own))
        except (pytest.skip.Exception, pytest.xfail.Exception) as end:
            expected = isinstance(end, pytest.xfail.Exception)
            reason = end.msg or ""
            raise EndedEarlyError(EarlyEnd("error", reason, expected_failure=expected)) from None
        except pytest.fail.Exception as error:
            if _is_from_pytest_timeout(error):
                raise _TimedOut(error) from None
            raise

    program.__name__ = name  # a replay token knows its program by name
    return program


def _is_from_pytest_timeout(error: BaseException) -> bool:
    plugin = sys.modules.get("pytest_timeout")
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return plugin is not None and any(frame.f_globals is vars(plugin) for frame in frames)


@contextlib.contextmanager
def _sent_by_value(item: pytest.Function) -> Iterator[None]:
    """A rank that imported the test's module afresh would lose pytest's rewritten asserts."""
    with contextlib.ExitStack() as registration:
        cloudpickle.register_pickle_by_value(item.module)
        registration.callback(cloudpickle.unregister_pickle_by_value, item.module)
        if not _can_travel(item.obj):
            registration.close()
        yield


def _can_be_copied(value: object) -> bool:
    return _survives(copy.deepcopy, value)


def _can_travel(value: object) -> bool:
    return _survives(cloudpickle.dumps, value)


def _survives(duplicate: Callable[[object], object], value: object) -> bool:
    if type(value).__module__.startswith("_pytest."):  # a copy of capsys would capture nothing
        return False
    try:
        duplicate(value)
    except Exception:
        return False
    return True


def _with_replay_command(finding: Finding, item: pytest.Function) -> str:
    if finding.replay is None:
        return str(finding)
    file = os.path.relpath(item.path, item.config.invocation_params.dir)
    test = f"{file}::{item.nodeid.partition('::')[2]}"
    command = shlex.join(["pytest", test, f"--ranks-replay={finding.replay}"])
    return str(dataclasses.replace(finding, replay=command))
