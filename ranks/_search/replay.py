"""Runs the schedule that a token names, and gives the findings of one run their token."""

import dataclasses
from pathlib import Path

from ranks._findings import Finding, ReplayError, Report
from ranks._job import Job
from ranks._search import tokens
from ranks._search.attempt import Attempt, attempt, traced_attempt
from ranks._search.schedules import Schedule


def findings_of(job: Job, schedule: Schedule, run: Attempt) -> list[Finding]:
    token = tokens.encode(job, schedule, run.digest)
    return [fault.finding(token) for fault in run.faults.values()]


def replayed(job: Job, text: str, trace: Path | None) -> Report:
    token = tokens.decode(job, text)
    job = dataclasses.replace(job, max_steps=token.max_steps)
    run = traced_attempt(job, token.schedule.scheduler(), trace)
    if run.digest != token.digest:
        again = attempt(job, token.schedule.scheduler())
        problem = (
            "is not deterministic: two runs of one schedule differed"
            if again.digest != run.digest
            else "does not do what it did when the token was made: it has changed, has other "
            "arguments, is another program or is not deterministic"
        )
        raise ReplayError(
            f"{job.name} {problem}; a program may depend only on its rank, its args and what "
            "operations return, so seed any randomness, and check it again for a new token"
        )
    return Report(
        findings_of(job, token.schedule, run), schedules=1, exhaustive=False, ranks=job.size
    )
