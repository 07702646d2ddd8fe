"""How long work tells of its progress, and how it fails."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import ranks
from moecomm._errors import InputError

# Called with what is about to be done, and its number of steps if that is known. The block gets a
# function to call after each step.
Stage = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]


def calling(progress: Callable[[], None] | None) -> Stage:
    """Stages that only call `progress`: after each step, or at the end if they count none."""
    if progress is not None and not callable(progress):
        raise InputError(f"progress is {progress!r}, but it must be a function of no arguments")
    advance = progress or (lambda: None)

    @contextmanager
    def stage(what: str, steps: int | None) -> Iterator[Callable[[], None]]:
        yield advance
        if steps is None:
            advance()

    return stage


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
