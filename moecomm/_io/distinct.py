"""Keeps a command from writing over a file that it also reads or writes."""

import os
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path

from moecomm._errors import InputError
from moecomm._io.reading import PathLike

Use = tuple[str, PathLike | None]  # a flag and its path, if it was given


def require_distinct(*, written: Iterable[Use], read: Iterable[Use]) -> None:
    """Refuse a path to write that is one file with any other, however the two are spelled.

    A file may be read for two purposes, since that harms nothing.
    """
    uses = {_identity(path): (flag, path) for flag, path in read if path is not None}
    for flag, path in written:
        if path is None:
            continue
        if (identity := _identity(path)) in uses:
            other_flag, other_path = uses[identity]
            raise InputError(
                f"{flag} {os.fspath(path)!r} and {other_flag} {os.fspath(other_path)!r} are the "
                f"same file, which would be overwritten: give {flag} another path"
            )
        uses[identity] = flag, path


def _identity(path: PathLike) -> Hashable:
    """The inode of a file that exists, or else the place where it would be made."""
    # A path that cannot be followed gets its own message when it is opened.
    with suppress(OSError, RuntimeError, ValueError):
        path = Path(path).expanduser().resolve()
        anchor, name = (path, "") if path.exists() else (path.parent, path.name)
        status = anchor.stat()
        return status.st_dev, status.st_ino, name
    return os.fspath(path)
