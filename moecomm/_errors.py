"""The error that bad input raises, and the checks that many inputs share."""

import numbers
import os
from collections.abc import Collection, Hashable

_LONGEST_VALUE = 80


class InputError(ValueError):
    """A value, file or flag breaks a rule. The message is one line: value, rule and fix."""


def shown(value: object) -> str:
    """A value for a message. An array's own `repr` would take many lines."""
    if isinstance(value, str):
        return repr(value)
    text = " ".join(repr(value).split())
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def as_flag(name: str) -> str:
    """The flag of a keyword: --ranks-per-node for ranks_per_node."""
    return f"--{name.replace('_', '-')}"


def require_count(name: str, value: object, *, least: int = 1, other: str | None = None) -> int:
    """`other` is what the caller takes besides numbers, for the message."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(
            f"{name} is {shown(value)}, but it must be a whole number, at least {least}"
            + (f", or {other}" if other else "")
        )
    return int(value)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{name} is {shown(value)}, which is not known: use one of {', '.join(choices)}"
        )


def require_flag(name: str, value: object) -> bool:
    """NumPy's booleans, 0 and 1 count too. A word such as "no" would be true, and so does not."""
    if not (isinstance(value, Hashable) and value in (True, False)):
        raise InputError(f"{name} is {shown(value)}, but it must be True or False")
    return bool(value)


def require_path(name: str, value: object) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or "\0" in os.fsdecode(value):
        raise InputError(f"{name} is {shown(value)}, but it must be a path")
    return os.fsdecode(value)
