"""Each rank keeps its latest call in a file, from which anyone can say where all are stuck."""

import faulthandler
import json
import os
import signal
from pathlib import Path
from typing import NamedTuple

from moecomm._clients.misuse import ranks_by_value, ranks_that


class Whereabouts(NamedTuple):
    call: str
    group: str
    waits: bool = False
    has_left: bool = False


class WhereaboutsFile:
    """One rank's own, which only it writes."""

    def __init__(self, folder: Path, rank: int) -> None:
        self._file = os.open(folder / f"rank-{rank}", os.O_WRONLY | os.O_CREAT, 0o600)
        # A launcher answers one rank's death with SIGTERM to the rest, often before they notice.
        # This marks them as bystanders. A handler in Python would not run while gloo blocks.
        marks = (folder / f"terminated-{rank}").open("w")
        faulthandler.register(signal.SIGTERM, marks, all_threads=False, chain=True)

    def note(self, whereabouts: Whereabouts) -> None:
        line = json.dumps(whereabouts) + "\n"  # a longer one's tail is never read
        os.pwrite(self._file, line.encode(), 0)

    def close(self) -> None:
        os.close(self._file)


def describe_ranks(folder: Path) -> list[str]:
    """A line for each place where ranks of the job are. Those that wait come first."""
    places = ranks_by_value(_read(folder).items())
    waiting_first = sorted(places.items(), key=lambda place: not place[0].waits)
    return [_in_words(*place) for place in waiting_first]


def unnoticed_death(folder: Path) -> str | None:
    """For a job whose processes have all ended: the finding that they had no time to make."""
    stayed = [rank for rank, place in _read(folder).items() if not place.has_left]
    killed = [rank for rank in stayed if not (folder / f"terminated-{rank}").stat().st_size]
    if not killed or killed == stayed:
        return None
    died = ranks_that(killed, "was", "were")
    head = f"error: {died} killed, or ended without leaving the job, and the launcher ended it"
    return "\n  ".join([head, *describe_ranks(folder)])


def _read(folder: Path) -> dict[int, Whereabouts]:
    notes = {
        int(path.name.removeprefix("rank-")): path.read_text() for path in folder.glob("rank-*")
    }
    return {
        rank: Whereabouts(*json.loads(note.partition("\n")[0]))
        for rank, note in sorted(notes.items())
        if note
    }


def _in_words(place: Whereabouts, who: list[int]) -> str:
    if place.waits:
        return f"{ranks_that(who, 'waits', 'wait')} in {place.call}, on {place.group}"
    if place.has_left:
        return f"{ranks_that(who, 'has', 'have')} exited, after {place.call}"
    return f"{ranks_that(who, 'was', 'were')} last in {place.call}"
