"""Replay tokens. Users keep them, so a version's meaning never changes.

Version 1 is "1" and then, in base 32, these numbers as variable-length integers: a hash of the
program's name and ranks; the run's digest; the step limit, or 0; and the schedule, which is
0, seed and number, or else style + 1 and a (picks skipped, rank, operation) for each departure.
"""

import base64
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ranks._findings import ReplayError
from ranks._job import DEFAULT_MAX_STEPS, Job
from ranks._search.schedules import STYLES, Sampled, Schedule, Scripted

_VERSION = "1"
_MOST_BITS = 14_000  # a seed is used as text, and Python prints at most 4,300 digits


class Token(NamedTuple):
    schedule: Schedule
    digest: int
    max_steps: int


def encode(job: Job, schedule: Schedule, digest: int) -> str:
    numbers = [
        _fingerprint(job),
        digest,
        0 if job.max_steps == DEFAULT_MAX_STEPS else job.max_steps,
    ]
    if isinstance(schedule, Sampled):
        numbers += [0, *schedule]
    else:
        numbers.append(schedule.style + 1)
        previous = 0
        for pick, key in schedule.departures:
            numbers += [pick - previous, *key]
            previous = pick
    return _VERSION + base64.b32encode(bytes(_pack(numbers))).decode().rstrip("=").lower()


def decode(job: Job, text: str | None) -> Token:
    if text is None:
        raise ReplayError(
            "None is not a replay token. A finding has none if it is from MPI, or if its program "
            "is not deterministic: two runs of one schedule differed"
        )
    try:
        version, body = text.strip()[0], text.strip()[1:].upper()
        data = base64.b32decode(body + "=" * (-len(body) % 8))
        fingerprint, digest, max_steps, form, *rest = _unpack(data)
        schedule = _schedule(form, rest)
        if version != _VERSION:
            raise ValueError(version)
    except (AttributeError, IndexError, TypeError, ValueError):
        raise ReplayError(
            f"{text!r:.200} is not a replay token of this version: copy the whole of a finding's "
            "token"
        ) from None
    if fingerprint != _fingerprint(job):
        raise ReplayError(
            f"the token {text!r:.200} is from another program, or another number of ranks or "
            f"nodes, than {job.name} on {job.size} ranks: replay it with those that found it"
        )
    return Token(schedule, digest, max_steps or DEFAULT_MAX_STEPS)


def _schedule(form: int, numbers: list[int]) -> Schedule:
    if form == 0:
        return Sampled(*numbers)
    departures, pick = [], 0
    for skipped, rank, number in zip(numbers[::3], numbers[1::3], numbers[2::3], strict=True):
        pick += skipped
        departures.append((pick, (rank, number)))
    return Scripted(STYLES[form - 1], tuple(departures))


def _fingerprint(job: Job) -> int:
    per_node = min(job.ranks_per_node or job.size, job.size)
    return zlib.crc32(f"{job.name} {job.size} {per_node}".encode()) % (1 << 14)


def _pack(numbers: Iterable[int]) -> Iterator[int]:
    for number in numbers:
        while number >= 0x80:
            yield number & 0x7F | 0x80
            number >>= 7
        yield number


def _unpack(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if shift > _MOST_BITS:
            raise ValueError("too long")
        if byte < 0x80:
            yield number
            number = shift = 0
    if shift:
        raise ValueError("cut short")
