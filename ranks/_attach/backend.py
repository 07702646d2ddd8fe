"""One attached rank's end of a job. It hands each call to the part that does it."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from ranks._attach.atomics import LockedAtomics
from ranks._attach.files import Files
from ranks._attach.findings import findings_of
from ranks._attach.link import FileLink
from ranks._attach.memory import LockedMemory, MappedMemory
from ranks._attach.rank_report import RankReport
from ranks._attach.roster import Roster, State, Verdict
from ranks._attach.teams import Teams
from ranks._backend import Allocation, Counters, Memory, Team
from ranks._findings import Finding
from ranks._process.backend import ProcessBackend
from ranks._process.stuck import Wait
from ranks._wording import raised

_SECONDS_TO_REPORT = 5.0  # it takes a stuck rank one turn of its wait, unless it is suspended
_SECONDS_BETWEEN_CHECKS = 0.01


class AttachedBackend(ProcessBackend):
    link: FileLink

    def __init__(self, files: Files, roster: Roster, rank: int, size: int, timeout: float) -> None:
        super().__init__(rank, (0,) * size)
        self.link = FileLink(rank, files.lock, roster, timeout, self._note_stuck)
        self.teams = Teams(self.link, files, size)
        self._files = files

    def team(self, members: tuple[int, ...]) -> Team:
        self.link.require_running()
        return self.teams.make(members)

    def window(self, team: Team, request: Allocation) -> Memory:
        self.link.require_running()
        kind = LockedMemory if request.unit_bytes else MappedMemory
        return kind(self.link, team.members, self.teams.allocate(team, request), request.name)

    def signal(self, team: Team, request: Allocation) -> Counters:
        self.link.require_running()
        atomics = LockedAtomics(self.link, team.members, self.teams.allocate(team, request))
        return self._counters(team, request, atomics)

    def sync(self, team: Team) -> None:
        self.teams.sync(team, self.running)

    def launch(self, kernel: Callable[[], Any], cores: int) -> list[Any]:
        self.link.require_running()
        try:
            return super().launch(kernel, cores)
        finally:
            if self._stuck:
                self.write_report()

    def write_report(self, error: BaseException | None = None) -> None:
        headline = None if error is None else raised(self.rank, error).splitlines()[0]
        note = RankReport(self._stuck, self._journals, headline).as_note()
        with contextlib.suppress(OSError):  # the findings can do without it
            self._files.write_note(f"report.{self.rank}", note)

    def findings(self) -> list[Finding]:
        """Why the job cannot go on. The first rank to know says it for all."""
        verdict = self.link.roster.verdict()
        if self._files.read_note("findings") is None:
            found = findings_of(verdict, self._reports(verdict))
            with self._files.lock:
                if self._files.read_note("findings") is None:
                    self._files.write_note("findings", [(f.kind, f.message) for f in found])
        return [Finding(*each) for each in self._files.read_note("findings")]

    def _note_stuck(self, wait: Wait) -> None:
        """It reports at once, since the program may take its time to unwind."""
        super()._note_stuck(wait)
        if not self._launch:
            self.write_report()

    def _reports(self, verdict: Verdict) -> dict[int, RankReport]:
        """Those of the ranks that have left, and of the stuck ones that write theirs in time."""
        deadline, reports = time.perf_counter() + _SECONDS_TO_REPORT, {}
        for rank, state in enumerate(verdict.states):
            if state not in (State.WAITING, State.LEFT, State.RAISED):
                continue
            note = self._files.read_note(f"report.{rank}")
            while note is None and state == State.WAITING and time.perf_counter() < deadline:
                time.sleep(_SECONDS_BETWEEN_CHECKS)
                note = self._files.read_note(f"report.{rank}")
            if note is not None:
                reports[rank] = RankReport.from_note(rank, note)
        return reports
