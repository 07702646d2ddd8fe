"""Phrases that all backends use in findings, so that their reports read alike."""

from collections.abc import Iterable, Sequence

from ranks._site import user_traceback

_MOST_RUNS = 6


def counted(number: int, noun: str) -> str:
    """'1 rank', '1,024 ranks'"""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(items: Sequence[str]) -> str:
    """'a', 'a and b', 'a, b and c'"""
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"


def numbered(noun: str, numbers: Iterable[int]) -> str:
    """'rank 2', 'ranks 0, 2 and 3', 'rows 0-7 and 9'"""
    ordered = sorted(set(numbers))
    runs: list[list[int]] = []
    for number in ordered:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    parts: list[str] = []
    for run in runs[:_MOST_RUNS]:
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else map(str, run)
    if len(runs) > _MOST_RUNS:
        parts.append(f"{sum(map(len, runs[_MOST_RUNS:]))} more")
    return f"{noun}s {listed(parts)}" if len(ordered) > 1 else f"{noun} {listed(parts)}"


def thread_name(rank: int, core: int | None) -> str:
    """'rank 0', 'core 1 of rank 0'"""
    return f"rank {rank}" if core is None else f"core {core} of rank {rank}"


def raised(rank: int, error: BaseException) -> str:
    """A headline that names the rank and the exception, then the user's part of the traceback."""
    detail = f": {error}" if str(error) else ""
    frames = "".join(user_traceback(error).format())
    notes = "".join(f"  {note}\n" for note in getattr(error, "__notes__", ()))
    return f"rank {rank} raised {type(error).__name__}{detail}\n{notes}{frames}".rstrip()
