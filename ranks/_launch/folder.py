"""The temporary folder through which a caller and the ranks that it starts talk."""

import contextlib
import json
import marshal
import pickle
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from ranks._findings import SetupError
from ranks._host.atomic import replacing
from ranks._job import Job
from ranks._launch import keeper
from ranks._launch.outcome import Outcome, Raised

STREAMS = ("stdout", "stderr")
LOG = "launcher.log"
_PROBE_BYTES = 1 << 16


@dataclass(frozen=True)
class Folder:
    path: Path

    def write_job(self, job: Job) -> None:
        import_path = _import_path()
        with _writing_to(self.path.parent):
            self._write_call(job)
            shape = [job.size, job.ranks_per_node, job.traced]
            (self.path / "shape.json").write_text(json.dumps(shape))
            (self.path / "path.json").write_text(json.dumps(import_path))
            for name in (*STREAMS, LOG, keeper.LIFELINE, keeper.PRESENCE, keeper.DEATHS):
                (self.path / name).touch()
        self.require_disk_space()

    def _write_call(self, job: Job) -> None:
        try:
            with (self.path / "call").open("wb") as file:
                _Pickler(file).dump((job.program, job.args))
        except OSError:
            raise
        except Exception as error:
            raise TypeError(
                f"the program or its args cannot be pickled ({error}): "
                "pass plain data, and open files and locks inside the program"
            ) from error

    def require_disk_space(self) -> None:
        """A rank cannot report a full disk. Its half-written draft stays, so the caller sees it."""
        with _writing_to(self.path.parent):
            (self.path / "probe").write_bytes(bytes(_PROBE_BYTES))
            (self.path / "probe").unlink()

    def read_job(self) -> Job:
        def program(rank: Any) -> Any:
            # Loaded here, so that a failed import is reported like any error of the program.
            function, args = pickle.loads((self.path / "call").read_bytes())
            return function(rank, *args)

        size, ranks_per_node, traced = json.loads((self.path / "shape.json").read_text())
        return Job(program, size, (), ranks_per_node, traced=traced)

    def write_outcome(self, outcome: Outcome) -> None:
        path = self.path / f"outcome-{outcome.rank}"
        with replacing(path, keep_failed_draft=True) as draft, draft.open("wb") as file:
            pickle.dump(outcome, file)
        if isinstance(outcome, Raised):
            (self.path / "raised").touch()

    def read_outcomes(self) -> list[Outcome]:
        outcomes = [pickle.loads(file.read_bytes()) for file in self.path.glob("outcome-*")]
        return sorted(outcomes, key=lambda outcome: outcome.rank)

    def any_raised(self) -> bool:
        return (self.path / "raised").exists()

    def mark_started(self, rank: int) -> None:
        (self.path / f"started-{rank}").touch()

    def any_started(self) -> bool:
        return any(self.path.glob("started-*"))

    def mark_finished(self, rank: int) -> None:
        (self.path / keeper.FINISHED.format(rank=rank)).touch()

    def first_death(self) -> tuple[int, int] | None:
        """A rank and its exit status, which is minus the signal's number after a kill."""
        words = (self.path / keeper.DEATHS).read_text().split()
        return (int(words[0]), int(words[1])) if words else None


@contextlib.contextmanager
def temporary_folder() -> Iterator[Folder]:
    with _writing_to("a temporary folder"):
        made = tempfile.TemporaryDirectory(prefix="ranks-", ignore_cleanup_errors=True)
    with made as path:
        yield Folder(Path(path))


@contextlib.contextmanager
def _writing_to(place: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"cannot write the job and its results to {place} ({error.strerror or error}): "
            "set TMPDIR to a folder with free space"
        ) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps the file names in code, which findings quote and some cloudpickle versions drop."""

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _import_path() -> list[str]:
    """`sys.path`, with the current folder last if a file there would hide a module in use."""
    try:
        here = Path.cwd()
    except FileNotFoundError:
        raise SetupError(
            "the working folder has been deleted, and mpiexec needs one: change to one that exists"
        ) from None
    entries = [str(Path(entry).resolve()) for entry in sys.path]
    for file in here.glob("*.py"):
        origin = getattr(sys.modules.get(file.stem), "__file__", None)
        if origin and Path(origin).resolve() != file.resolve():
            return sorted(entries, key=lambda entry: entry == str(here))
    return entries
