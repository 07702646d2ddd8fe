"""The error that bad input raises, and the checks that many inputs share."""

import numbers
from collections.abc import Collection


class InputError(ValueError):
    """A value, file or flag breaks a rule. The message is one line: value, rule and fix."""


def require_count(name: str, value: object, *, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}, but it must be a whole number, at least {least}")
    return int(value)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(
            f"{name} is {value!r}, which is not known: use one of {', '.join(choices)}"
        )
