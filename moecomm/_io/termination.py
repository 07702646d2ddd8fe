"""SIGTERM and SIGHUP end the command as they would any other, but only after it has tidied up."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_SECONDS_TO_UNWIND = 4


class _Terminated(KeyboardInterrupt):
    """Of this class, because the simulator takes any other exception for the program's fault."""


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Leaves alone a signal that is ignored, as under nohup, or is somebody else's to handle."""
    is_main = threading.current_thread() is threading.main_thread()
    ours = [number for number in _SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    owner = os.getpid()
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        if os.getpid() != owner:  # a fork of the user's, which has nothing of ours to tidy
            _die_of(number)
        if not received:  # a second signal must not interrupt the tidying
            received.append(number)
            # A user's code may catch the exception and carry on.
            threading.Timer(_SECONDS_TO_UNWIND, os._exit, [128 + number]).start()
            raise _Terminated

    try:
        for number in ours:
            signal.signal(number, unwind)
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)
        if received:
            _die_of(received[0])


def _die_of(number: int) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process survives the signal
