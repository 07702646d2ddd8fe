"""A program and the ranks to run it on."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from ranks._arguments import whole_number

DEFAULT_MAX_STEPS = 200_000  # lower than for one run, so that a search soon finds an endless loop


@dataclass(frozen=True)
class Job:
    program: Callable[..., Any]
    size: int
    args: tuple[Any, ...] = ()
    ranks_per_node: int | None = None
    max_steps: int = DEFAULT_MAX_STEPS
    traced: bool = False  # whether MPI ranks record their calls
    simulator: Callable[..., Any] | None = None  # makes each rank's backend, in SimBackend's place

    def __post_init__(self) -> None:
        require_a_plain_function("program", self.program, "rank", self.args)
        object.__setattr__(self, "size", whole_number("size", self.size, least=1))
        object.__setattr__(self, "max_steps", whole_number("max_steps", self.max_steps, least=1))
        if self.ranks_per_node is not None:
            per_node = whole_number("ranks_per_node", self.ranks_per_node, least=1)
            object.__setattr__(self, "ranks_per_node", per_node)

    @cached_property
    def nodes(self) -> tuple[int, ...]:
        """The node of each rank, where one process runs them all."""
        return tuple(rank // (self.ranks_per_node or self.size) for rank in range(self.size))

    @property
    def name(self) -> str:
        return _name_of(self.program)

    def call(self, rank: object, args: Sequence[Any]) -> Any:
        """Runs the program on one rank."""
        result = self.program(rank, *args)
        require_a_plain_result(self.name, result)
        return result


def require_a_plain_function(argument: str, function: Any, handle: str, args: object) -> str:
    """Checks a program or a kernel, with its further arguments, and returns its name."""
    if not callable(function):
        raise TypeError(f"{argument} is {function!r}: pass a function that takes a {handle}")
    if is_async_or_generator(function):
        raise _runs_nothing(f"{_name_of(function)} is async or a generator")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args is a {type(args).__name__}: pass a tuple, as in args=(x,)")
    return _name_of(function)


def _name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def require_a_plain_result(program: str, result: object) -> None:
    """A wrapper can hide that a program is async or a generator, until it returns."""
    if inspect.iscoroutine(result):
        result.close()  # or Python would warn of it a second time
    # A generator expression is a way to return values, and no program's body.
    is_body = inspect.isgenerator(result) and result.gi_code.co_name != "<genexpr>"
    if is_body or inspect.iscoroutine(result) or inspect.isasyncgen(result):
        raise _runs_nothing(f"{program} wraps a function that is async or a generator")


def is_async_or_generator(program: Callable[..., Any]) -> bool:
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return any(test(body) for test in tests for body in (program, type(program).__call__))


def _runs_nothing(problem: str) -> TypeError:
    return TypeError(
        f"{problem}, so calling it runs nothing: write a plain function, without yield or async"
    )
