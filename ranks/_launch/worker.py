"""One rank of a job that `ranks.run` started itself: `python -P worker.py FOLDER`."""

import io
import json
import os
import sys
from pathlib import Path


def main(path: Path) -> None:
    # First, so that this package and the program's modules are the ones that the caller has.
    sys.path[:] = json.loads((path / "path.json").read_text())

    from mpi4py import MPI

    from ranks._launch import session
    from ranks._launch.folder import STREAMS, Folder
    from ranks._launch.outcome import Outcome

    folder = Folder(path)

    def report(outcome: Outcome) -> None:
        _flush()
        folder.write_outcome(outcome)

    for name in STREAMS:
        _redirect(name, path / name)
    folder.mark_started(MPI.COMM_WORLD.rank)
    try:
        session.execute(folder.read_job(), report)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        _flush()
        os._exit(1)  # a normal exit would wait for the other ranks in MPI_Finalize
    folder.mark_finished(MPI.COMM_WORLD.rank)


def _redirect(name: str, path: Path) -> None:
    """Prints bypass the launcher, whose own output is kept from the user."""
    stream = getattr(sys, name)
    with path.open("ab") as file:
        os.dup2(file.fileno(), stream.fileno())
    if isinstance(stream, io.TextIOWrapper):  # whole lines, so that ranks do not mix theirs
        stream.reconfigure(
            encoding="utf-8", errors=stream.errors, line_buffering=True, write_through=False
        )


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
