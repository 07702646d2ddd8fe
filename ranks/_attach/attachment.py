"""Joining a job, and leaving it."""

import contextlib
import math
import os
from pathlib import Path

from ranks._arguments import seconds, whole_number
from ranks._attach.backend import AttachedBackend
from ranks._attach.files import Files
from ranks._attach.roster import Roster, State
from ranks._findings import ProtocolError, SetupError
from ranks._process.link import Stopped
from ranks._rank import Rank

_MOST_RANKS = 4096

# A file lock belongs to a whole process, so this must be the process's own record too.
_attached: dict[Path, "_Attachment"] = {}


def attach(
    folder: str | os.PathLike[str], id: int, size: int, *, timeout: float | None = 300.0
) -> contextlib.AbstractContextManager[Rank]:
    """Makes this process one rank of a job on this machine, for the length of a `with` block.

    It is for processes that you start yourself, by fork, spawn or torchrun, and it uses no MPI.
    Entering waits for all the ranks. Leaving waits for none, and the others can still use this
    rank's windows and signals. The last to leave removes the job's files.

    Args:
        folder: Where the ranks meet. It is made if it is missing, and must be new for each job.
        id: This rank's number, counted from 0.
        size: The number of ranks.
        timeout: The job ends if a rank waits, and none makes an update, for this many seconds.
            None sets no limit. A deadlock is found without it.

    Raises:
        ProtocolError: The job cannot go on. The blocked call unwinds, and the `with` statement
            raises this, with the same findings on every rank.
        SetupError: The folder cannot be used or was used before, the id is taken, or the ranks
            passed different sizes.
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"folder is {folder!r}, but it must be a path")
    if not os.fspath(folder):
        raise ValueError("folder is '', but it must name a folder, such as one from mkdtemp()")
    id, size = whole_number("id", id), whole_number("size", size, least=1)
    if size > _MOST_RANKS:
        raise ValueError(f"size is {size:,}, but at most {_MOST_RANKS:,} ranks can attach")
    if id >= size:
        raise ValueError(f"id is {id}, but with size {size} it must be from 0 to {size - 1}")
    limit = seconds(timeout)
    return _Attachment(Path(folder).resolve(), id, size, math.inf if limit is None else limit)


class _Attachment:
    def __init__(self, folder: Path, id: int, size: int, timeout: float) -> None:
        self._folder = folder
        self._id = id
        self._size = size
        self._timeout = timeout
        self._backend: AttachedBackend | None = None
        self._undo = contextlib.ExitStack()

    def __enter__(self) -> Rank:
        if holder := _attached.get(self._folder):
            raise SetupError(
                f"this process is already rank {holder._id} of the job in {self._folder}: "
                "give each rank a process of its own, and each job a new folder"
            )
        _attached[self._folder] = self
        try:
            backend = self._backend = self._join()
            backend.teams.await_everyone()
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return Rank(backend)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if _attached.get(self._folder) is not self:  # a forked child has reached the block's end
            return
        try:
            if self._backend:
                self._leave(self._backend, error)
        finally:
            self.end(f"rank {self._id} has left its job: use its handles only inside the block")

    def end(self, reason: str) -> None:
        """Lets go of the job, and tells it nothing. Every further call raises."""
        if self._backend:
            self._backend.link.stopped = RuntimeError(reason)
        self._backend = None
        self._undo.close()
        del _attached[self._folder]

    def _join(self) -> AttachedBackend:
        try:
            files = Files(self._folder)
            self._undo.callback(files.lock.close)
            with files.lock:
                roster = Roster(files, self._id, self._size)
            self._undo.callback(roster.close)
            return AttachedBackend(files, roster, self._id, self._size, self._timeout)
        except OSError as error:
            raise SetupError(
                f"the folder {self._folder} cannot hold a job ({error.strerror}): "
                "choose a new one on this machine that you may write to"
            ) from error

    def _leave(self, backend: AttachedBackend, error: BaseException | None) -> None:
        link = backend.link
        is_own = error is not None and error is not link.stopped
        has_failed = is_own and not (isinstance(error, SystemExit) and not error.code)
        try:
            backend.write_report(error if has_failed else None)
            if isinstance(link.stopped, Stopped) and not is_own:
                raise ProtocolError(backend.findings()) from None
        finally:
            with link.lock:
                link.roster.leave(State.RAISED if has_failed else State.LEFT)


def _forget_after_fork() -> None:
    for each in list(_attached.values()):
        each.end(
            f"this process was forked from rank {each._id}, and is no rank itself: "
            "use the rank's handles only in the process that attached"
        )


os.register_at_fork(after_in_child=_forget_after_fork)
