"""Forked processes that each take the next of some numbered tasks.

A fork sees a program just as its caller does, with its closures and patched modules. A fresh
interpreter would import it anew, and might find nothing wrong with what is another program.
"""

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Generic, TypeVar

from ranks._findings import SetupError

Answer = TypeVar("Answer")

_TASKS_IN_HAND = 2  # so that a worker need not wait for its next one
_SECONDS_BETWEEN_LOOKS = 0.5  # a dead worker's pipe stays open if it had a child of its own


@contextlib.contextmanager
def answers(task: Callable[[int], Answer], count: int, jobs: int) -> Iterator[Iterator[Answer]]:
    """Gives `task(0)`, `task(1)` and so on, in order. Each worker's numbers ascend."""
    workers: list[_Worker[Answer]] = []
    try:
        for _ in range(jobs):
            workers.append(_Worker(task))
            workers[-1].start()
        yield _in_order(workers, count)
    finally:
        for worker in workers:
            worker.end()


class _Worker(Generic[Answer]):
    def __init__(self, task: Callable[[int], Answer]) -> None:
        self.pipe, self._far_end = multiprocessing.Pipe()
        self.in_hand: deque[int] = deque()
        context = multiprocessing.get_context("fork")
        self._process = context.Process(target=_serve, args=(task, self._far_end))

    def start(self) -> None:
        # Ctrl-C goes to the whole group, and stays blocked in the worker: its caller ends it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            with warnings.catch_warnings():  # of other threads, such as a progress bar's
                warnings.simplefilter("ignore", DeprecationWarning)
                self._process.start()
        except OSError as error:
            raise SetupError(f"a worker could not be started ({error}): use fewer jobs") from None
        finally:
            self._far_end.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def top_up(self, numbers: Iterator[int], most: int) -> None:
        while len(self.in_hand) < most and (number := next(numbers, None)) is not None:
            self.in_hand.append(number)
            with contextlib.suppress(OSError):  # it has died, which `collect` reports
                self.pipe.send(number)

    def collect(self) -> dict[int, Answer]:
        """The answer that is ready, if any, by its task's number."""
        with contextlib.suppress(EOFError, OSError):
            if self.pipe.poll():
                answer = self.pipe.recv()
                return {self.in_hand.popleft(): answer}
            if self._process.is_alive():
                return {}
        self.end()
        status = self._process.exitcode or 0
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        raise SetupError(
            f"a worker of the search died ({how}): if memory ran out, use fewer jobs; if the "
            "program ends its own process, use one job to see where"
        )

    def end(self) -> None:
        if self._process.pid:
            self._process.kill()
            self._process.join()
        self.pipe.close()


def _in_order(workers: list[_Worker[Answer]], count: int) -> Iterator[Answer]:
    numbers = iter(range(count))
    ready: dict[int, Answer] = {}
    for number in range(count):
        while number not in ready:
            for most in range(1, _TASKS_IN_HAND + 1):
                for worker in workers:
                    worker.top_up(numbers, most)
            wait([worker.pipe for worker in workers], _SECONDS_BETWEEN_LOOKS)
            for worker in workers:
                ready |= worker.collect()
        yield ready.pop(number)


def _serve(task: Callable[[int], object], pipe: Connection) -> None:
    threading.Thread(target=_end_with_the_caller, daemon=True).start()
    # The caller's streams may be locked for good, by a thread that the fork has left behind.
    sys.stdout = sys.stderr = Path(os.devnull).open("w", errors="replace")  # noqa: SIM115
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # likewise, it would wait for ever for its OpenMP threads
    while True:
        pipe.send(task(pipe.recv()))


def _end_with_the_caller() -> None:
    """Even if the caller is killed, and even if the task never ends."""
    caller = multiprocessing.parent_process()
    assert caller
    caller.join()
    os._exit(1)
