"""Streams and events. Work is done as it is called, except for what is `outstanding`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

# What completes each call that runs beside the default stream, oldest first.
outstanding: list[Callable[[], object]] = []


def synchronize() -> None:
    while outstanding:
        outstanding.pop(0)()


class Stream:
    def __init__(self, device: object = None, priority: int = 0) -> None:
        self.device = torch.device("cpu")
        self.priority = priority

    def __enter__(self) -> "Stream":
        _entered.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _entered.pop()

    def synchronize(self) -> None:
        """Any stream but the default may be the one that outstanding calls run on."""
        if self is not _DEFAULT:
            synchronize()

    def query(self) -> bool:
        self.synchronize()
        return True

    def wait_stream(self, stream: "Stream") -> None:
        stream.synchronize()

    def wait_event(self, event: "Event") -> None:
        event.synchronize()

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event


class Event:
    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        self._stream = _DEFAULT
        self._seconds: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        self._stream, self._seconds = stream or current_stream(), time.perf_counter()

    def synchronize(self) -> None:
        self._stream.synchronize()

    def wait(self, stream: Stream | None = None) -> None:
        self.synchronize()

    def query(self) -> bool:
        return self._stream.query()

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds of this machine's clock, which say nothing about a device."""
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("elapsed_time needs two recorded events: call record() on both")
        return 1e3 * (end_event._seconds - self._seconds)


_DEFAULT = Stream()
_entered = [_DEFAULT]


def default_stream(device: object = None) -> Stream:
    return _DEFAULT


def current_stream(device: object = None) -> Stream:
    return _entered[-1]


def set_stream(stream: Stream) -> None:
    _entered[-1] = stream


@contextmanager
def stream(stream: Stream | None) -> Iterator[Any]:
    with stream or current_stream():
        yield
