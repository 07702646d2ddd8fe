"""What `mutate` found, and its words."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ranks._findings import Finding, Report
from ranks._wording import counted, listed, numbered

OmissionKind = Literal[
    "fence",
    "quiet",
    "flag pair",
    "set_flag",
    "wait_flag",
    "pipe barrier",
    "wait",
    "sync",
    "barrier",
    "core sync",
]


@dataclass(frozen=True)
class Omission:
    """What came of leaving out one point of order, while all the others stayed.

    Attributes:
        kind: "fence", "quiet", "flag pair", "pipe barrier", "wait", "sync", "barrier" or
            "core sync". A part may also be a "set_flag" or a "wait_flag".
        lines: The file and line of each call that was left out. Sets and waits that match each
            other go together, and so do the lines at which ranks or cores meet in a sync.
        pipes: The names of a flag's `src` and `dst`, with "scalar" for the core. Otherwise empty.
        needed: Whether leaving it out made a difference.
        finding: The fault that it prevents. It has no replay token, since the program as it stands
            does not have the fault. It is None if the program only returned something else, if it
            uses the value of the wait, or if there was no difference.
        reason: One line for people: the difference, or what the search for one covered.
        proved: Whether it was proved to make no difference, for these ranks and arguments.
        schedules: The number of schedules that were run without it.
        parts: The same for each set and each wait of a flag pair alone, and for the quiet and the
            sync of a barrier that is needed.
    """

    kind: OmissionKind
    lines: tuple[tuple[str, int], ...]
    pipes: tuple[str, ...]
    needed: bool
    finding: Finding | None
    reason: str
    proved: bool
    schedules: int
    parts: tuple["Omission", ...] = ()

    @property
    def name(self) -> str:
        """Names it for people, as in "flag pair MTE2 -> V at kernel.py:31 and kernel.py:32"."""
        pipes = f" on {self.pipes[0]}" if self.pipes else ""
        if self.pipes and self.kind != "pipe barrier":
            pipes = f" {' -> '.join(self.pipes)}"
        return f"{self.kind}{pipes} at {_places(self)}"

    def __str__(self) -> str:
        """The verdict and the name, and then a line for the reason and for each part."""
        if self.needed:
            lines = [f"needed: {self.name}", f"without it: {self.reason}"]
        else:
            lines = [f"no difference: {self.name}", self.reason]
        for part in self.parts:
            if self.kind == "flag pair":
                found = part.reason if part.needed else f"no difference ({part.reason})"
                lines.append(f"without only the {part.kind} at {_places(part)}: {found}")
            elif not part.needed:
                rest = "a sync" if part.kind == "quiet" else "a quiet of each queue"
                lines.append(f"{rest} alone would do: {part.reason}")
        return "\n  ".join(lines)


@dataclass(frozen=True)
class MutationReport:
    """The result of `mutate`.

    Attributes:
        baseline: The check of the program as it stands. If that has findings, nothing was left out.
        omissions: One for each point of order that a schedule reached, in the order of their lines.
        not_compared: The ranks whose results vary too much for a change in them to be noticed.
    """

    baseline: Report
    omissions: tuple[Omission, ...] = ()
    not_compared: tuple[int, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the program as it stands showed no fault."""
        return self.baseline.ok

    @property
    def needed(self) -> tuple[Omission, ...]:
        """The omissions that made a difference."""
        return tuple(each for each in self.omissions if each.needed)

    @property
    def needless(self) -> tuple[Omission, ...]:
        """Those that made none. Each was left out alone, so two may stand in for each other."""
        return tuple(each for each in self.omissions if not each.needed)

    @property
    def summary(self) -> str:
        """A few sentences for people that count the verdicts, and say what limits them."""
        if not self.ok:
            return (
                "Nothing was left out, since the program has faults as it stands: fix those first."
            )
        if not self.omissions:
            return (
                "There is nothing to leave out: the program reached no fence, quiet, flag, "
                "pipe barrier, wait or sync."
            )
        needless, proved = len(self.needless), sum(each.proved for each in self.omissions)
        points = "point" if len(self.omissions) == 1 else "points"
        sentences = [f"Needed: {len(self.needed)} of {len(self.omissions)} {points} of order."]
        if needless:
            tally = {"proved": proved, "only sampled": needless - proved}
            how = listed([f"{count} {word}" for word, count in tally.items() if count])
            ranks = counted(self.baseline.ranks or 0, "rank")
            sentences.append(f"No difference, for {ranks} and these arguments: {how}.")
        if needless and self.baseline.cut_short:
            sentences.append("No proof was tried, since that of the program itself was cut short.")
        if needless > 1:
            sentences.append(
                "Each was left out alone, and one may stand in for another: delete one, and then "
                "ask again."
            )
        if needless and self.not_compared:
            ranks = numbered("rank", self.not_compared)
            sentences.append(f"The results of {ranks} vary between runs, and were not compared.")
        return " ".join(sentences)

    def __str__(self) -> str:
        """The check of the program as it stands, each omission, and the summary."""
        return "\n\n".join([str(self.baseline), *map(str, self.omissions), self.summary])


def _places(omission: Omission) -> str:
    return listed([f"{Path(file).name}:{line}" for file, line in omission.lines])
