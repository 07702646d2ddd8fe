"""Events, and the stream that a `Buffer`'s calls run on.

An asynchronous call ends as late as a device may let it: when something first waits for it.
"""

from collections.abc import Callable
from typing import Any, Self

from moecomm._clients.arguments import OperatorError
from moecomm._clients.device.streams import Stream, current_stream, outstanding


class EventHandle:
    """Marks the work so far on the current stream, or the end of a call."""

    def __init__(self) -> None:
        self._finish: Callable[[], None] | None = current_stream().synchronize

    def current_stream_wait(self) -> None:
        finish, self._finish = self._finish, None
        if self.current_stream_wait in outstanding:
            outstanding.remove(self.current_stream_wait)
        if finish is not None:
            finish()


class EventOverlap:
    """What a call returns in place of its event, which only `async_finish` gives."""

    def __init__(
        self, event: EventHandle | None = None, extra_tensors: tuple[Any, ...] | None = None
    ) -> None:
        self.event = event
        self.extra_tensors = extra_tensors
        self.hook_after_wait: Callable[[], object] | None = None
        self._releases_on_exit = False

    def current_stream_wait(self, release_handle: bool = False) -> None:
        if self.event is None:
            raise OperatorError(
                "current_stream_wait: there is no event to wait for; "
                "pass async_finish=True to the call, or do not wait"
            )
        self.event.current_stream_wait()
        hook, self.hook_after_wait = self.hook_after_wait, None
        if hook is not None:
            hook()
        if release_handle:
            self.event = None

    def register_hook_after_wait(self, hook_after_wait: Callable[[], object]) -> None:
        if self.hook_after_wait is not None:
            raise OperatorError(
                "register_hook_after_wait: this event has a hook, and takes only one; "
                "register one that does both"
            )
        self.hook_after_wait = hook_after_wait

    def __call__(self, release_handle: bool = False) -> Self:
        self._releases_on_exit = release_handle
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        releases, self._releases_on_exit = self._releases_on_exit, False
        if self.event is not None:
            self.current_stream_wait(releases)


class CommStream:
    """Runs calls in order, so each may take the outputs of those before it without a wait."""

    def __init__(self) -> None:
        self.for_clients = Stream()  # a wait for which ends all outstanding calls
        self._latest: EventHandle | None = None

    def drain(self, previous_event: EventOverlap | None = None) -> None:
        """Ends what the next call would run after."""
        for event in (self._latest, getattr(previous_event, "event", None)):
            if event is not None:
                event.current_stream_wait()

    def launch(self, finish: Callable[[], None], async_finish: bool) -> EventOverlap:
        """`finish` writes the outputs of a call that began on the drained stream."""
        if not async_finish:
            finish()
            return EventOverlap()
        self._latest = EventHandle()
        self._latest._finish = finish
        outstanding.append(self._latest.current_stream_wait)
        return EventOverlap(self._latest)
