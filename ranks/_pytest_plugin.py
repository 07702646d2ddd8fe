"""`@pytest.mark.ranks(2, 4)`. Every pytest run loads this module, so it imports nothing heavy."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

import pytest

_OPTIONS = ("schedules", "seed", "exhaustive", "ranks_per_node", "max_steps", "expect")


@dataclass(frozen=True)
class Plan:
    """Stands in for the `rank` argument until the test is run on its ranks."""

    size: int
    expect: str | None
    options: dict[str, Any]  # of the search


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("ranks", "tests marked with ranks(...)").addoption
    add("--ranks-mpi", action="store_true", help="run them on MPI, not in the simulator")
    add("--ranks-replay", metavar="TOKEN", help="run only the schedule of a finding's token")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        f"ranks(*sizes, {', '.join(f'{name}=' for name in _OPTIONS)}): "
        "check a test that takes `rank` on each of these numbers of ranks",
    )
    if config.getoption("ranks_mpi") and config.getoption("ranks_replay") is not None:
        raise pytest.UsageError("only the simulator can replay a schedule: leave out --ranks-mpi")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    test = metafunc.definition
    marker = test.get_closest_marker("ranks")
    # A class's or module's marker leaves its ordinary tests alone.
    if marker is None or ("rank" not in metafunc.fixturenames and marker not in test.own_markers):
        return
    if problem := next(_problems(marker, metafunc), None):
        pytest.fail(f"{test.name} is marked with ranks, but {problem}", pytrace=False)
    options = dict(marker.kwargs)
    expect = options.pop("expect", None)
    plans = [Plan(size, expect, options) for size in marker.args]
    metafunc.parametrize("rank", plans, ids=[f"ranks{size}" for size in marker.args])


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup(fixturedef: pytest.FixtureDef[Any], request: Any) -> None:
    if "rank" in fixturedef.argnames and isinstance(request.getfixturevalue("rank"), Plan):
        pytest.fail(
            f"the fixture {fixturedef.argname!r} takes `rank`, but fixtures are made before the "
            "ranks start: make it a plain function, and call it from the test",
            pytrace=False,
        )


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    plan = pyfuncitem.funcargs.get("rank")
    if not isinstance(plan, Plan):
        return None

    from ranks._pytest_runner import run_test

    run_test(pyfuncitem, plan.size, plan.expect, plan.options)
    return True


def _problems(marker: pytest.Mark, metafunc: pytest.Metafunc) -> Iterator[str]:
    from ranks._findings import Kind
    from ranks._job import is_async_or_generator

    if "rank" not in metafunc.fixturenames:
        yield "takes no `rank`: add that parameter"
    if not marker.args or any(type(size) is not int or size < 1 for size in marker.args):
        yield f"its sizes are {marker.args}: give whole numbers from 1, as in ranks(2, 4)"
    for name in marker.kwargs:
        if name not in _OPTIONS:
            yield f"the option {name!r} is not known: use one of {', '.join(_OPTIONS)}"
    expect, kinds = marker.kwargs.get("expect"), get_args(Kind)
    if expect is not None and not (isinstance(expect, str) and expect in kinds):
        yield f"expect is {expect!r}, which is no kind of finding: use one of {', '.join(kinds)}"
    if is_async_or_generator(inspect.unwrap(metafunc.function)):
        yield "is async or a generator, so calling it would run nothing: write a plain function"
