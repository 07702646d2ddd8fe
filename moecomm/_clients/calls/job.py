"""One process's place in a job, for as long as its process group lasts."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ranks
from moecomm._clients.calls.lanes import SAME_CALLS, Post, Step
from moecomm._clients.calls.whereabouts import Whereabouts, WhereaboutsFile, describe_ranks
from moecomm._clients.misuse import MisuseError, misuse


class Job:
    """Making one is collective. `folder` must be new, and whoever made it removes it.

    Attributes:
        post: Gives the lanes that calls are made on.
    """

    def __init__(self, folder: Path, id: int, size: int, *, timeout: float) -> None:
        self._folder = folder
        self._whereabouts = WhereaboutsFile(folder, id)
        self._attachment = ExitStack()
        self._has_ended = False
        self._step = Step.here("init_process_group", "the whole job")
        with self._watch(self._step, waits=True):
            attachment = ranks.attach(folder, id, size, timeout=timeout)
            self.post = Post(self._attachment.enter_context(attachment), self._watch)

    def leave(self) -> None:
        """Waits for no other rank."""
        if not self._has_ended:
            self._note(has_left=True)
            self._end()
            self._attachment.close()

    @contextmanager
    def _watch(self, step: Step, waits: bool) -> Iterator[None]:
        if self._has_ended:
            raise MisuseError(f"{step} follows the end of this rank's job, or a finding in it")
        self._step = step
        self._note(waits=waits)
        try:
            with ExitStack() as on_error:
                on_error.callback(self._end)
                on_error.push(self._attachment)  # which says why a wait was given up
                yield
                on_error.pop_all()
        except ranks.ProtocolError as error:
            raise misuse(self._explain(error)) from None
        if waits:
            self._note()

    def _end(self) -> None:
        """The last note stays as it is, so that every stuck rank makes the same finding."""
        self._has_ended = True
        self._whereabouts.close()

    def _note(self, *, waits: bool = False, has_left: bool = False) -> None:
        self._whereabouts.note(Whereabouts(str(self._step), self._step.group, waits, has_left))

    def _explain(self, error: ranks.ProtocolError) -> str:
        first, *others = describe_ranks(self._folder)
        causes = [each.message for each in error.findings if each.kind == "error"]
        causes = [cause.replace("its timeout", "moecomm exec's --timeout") for cause in causes]
        return "\n  ".join([f"deadlock: {first}", *others, *(causes or [f"fix: {SAME_CALLS}"])])
