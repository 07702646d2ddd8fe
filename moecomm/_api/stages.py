"""How long work tells of its progress, and how it fails."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import ranks
from moecomm._errors import InputError, shown

# Called with what is about to be done, and its number of steps if that is known. The block gets a
# function to call after each step.
Stage = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]


def calling(progress: Callable[[], object] | None) -> Stage:
    """Stages that only call `progress`: after each step, or at the end if they count none."""
    if progress is not None and not _takes_no_arguments(progress):
        raise InputError(
            f"progress is {shown(progress)}, but it must be a function of no arguments"
        )

    def advance() -> None:
        if progress is not None:
            progress()

    @contextmanager
    def stage(what: str, steps: int | None) -> Iterator[Callable[[], None]]:
        yield advance
        if steps is None:
            advance()

    return stage


def _takes_no_arguments(function: Callable[[], object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    except ValueError:  # a built-in function may not tell its signature
        pass
    return True


@contextmanager
def blaming_the_input() -> Iterator[None]:
    """Whatever the user can mend by asking for something else becomes an InputError."""
    try:
        yield
    except ranks.SetupError as error:
        raise InputError(error) from None
    except MemoryError:
        raise InputError("this machine ran out of memory: use fewer tokens or ranks") from None
    except ranks.ProtocolError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise
