"""One process's place in a job, for as long as its process group lasts.

Each rank keeps its latest call in a file, from which any rank can say where all of them are stuck.
"""

import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import ranks
from moecomm._clients.calls.lanes import SAME_CALLS, Post, Step
from moecomm._clients.misuse import MisuseError, client_line, misuse, ranks_by_value, ranks_that


class _Whereabouts(NamedTuple):
    step: Step
    waits: bool = False
    has_left: bool = False


class Job:
    """Making one is collective. `folder` must be new, and whoever made it removes it.

    Attributes:
        post: Gives the lanes that calls are made on.
    """

    def __init__(self, folder: Path, id: int, size: int, *, timeout: float) -> None:
        folder.mkdir(exist_ok=True)
        self._paths = [folder / f"rank-{rank}" for rank in range(size)]
        self._file = os.open(self._paths[id], os.O_WRONLY | os.O_CREAT, 0o600)
        self._attachment = ExitStack()
        self._has_ended = False
        self._step = Step("init_process_group", client_line(), "the whole job")
        with self._watch(self._step, waits=True):
            attachment = ranks.attach(folder / "ranks", id, size, timeout=timeout)
            self.post = Post(self._attachment.enter_context(attachment), self._watch)

    def leave(self) -> None:
        """Waits for no other rank."""
        if not self._has_ended:
            self._note(_Whereabouts(self._step, has_left=True))
            self._end()
            self._attachment.close()

    @contextmanager
    def _watch(self, step: Step, waits: bool) -> Iterator[None]:
        if self._has_ended:
            raise MisuseError(f"{step} follows the end of this rank's job, or a finding in it")
        self._step = step
        self._note(_Whereabouts(step, waits))
        try:
            with ExitStack() as on_error:
                on_error.callback(self._end)
                on_error.push(self._attachment)  # which says why a wait was given up
                yield
                on_error.pop_all()
        except ranks.ProtocolError as error:
            raise misuse(self._explain(error)) from None
        if waits:
            self._note(_Whereabouts(step))

    def _end(self) -> None:
        """The file stays as it is, so that every stuck rank tells the same story."""
        self._has_ended = True
        os.close(self._file)

    def _note(self, whereabouts: _Whereabouts) -> None:
        os.pwrite(self._file, pickle.dumps(whereabouts), 0)  # a longer one's tail is never read

    def _explain(self, error: ranks.ProtocolError) -> str:
        notes = [path.read_bytes() if path.exists() else b"" for path in self._paths]
        places = ranks_by_value((r, pickle.loads(note)) for r, note in enumerate(notes) if note)
        waiting_first = sorted(places.items(), key=lambda place: not place[0].waits)
        first, *others = (_in_words(*place) for place in waiting_first)
        causes = [each.message.splitlines()[0] for each in error.findings if each.kind == "error"]
        return "\n  ".join([f"deadlock: {first}", *others, *(causes or [f"fix: {SAME_CALLS}"])])


def _in_words(whereabouts: _Whereabouts, who: list[int]) -> str:
    step = whereabouts.step
    if whereabouts.waits:
        return f"{ranks_that(who, 'waits', 'wait')} in {step}, on {step.group}"
    if whereabouts.has_left:
        return f"{ranks_that(who, 'has', 'have')} exited, after {step}"
    return f"{ranks_that(who, 'was', 'were')} last in {step}"
