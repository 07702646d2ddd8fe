"""A program and the ranks to run it on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ranks._arguments import whole_number


@dataclass(frozen=True)
class Job:
    program: Callable[..., Any]
    size: int
    args: tuple[Any, ...] = ()
    ranks_per_node: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.program):
            raise TypeError(f"program is {self.program!r}: pass a function that takes a rank")
        if not isinstance(self.args, tuple | list):
            raise TypeError(f"args is a {type(self.args).__name__}: pass a tuple, as in args=(x,)")
        object.__setattr__(self, "size", whole_number("size", self.size, least=1))
        if self.ranks_per_node is not None:
            whole_number("ranks_per_node", self.ranks_per_node, least=1)
