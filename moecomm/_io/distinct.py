"""Keeps a command from writing over a file that it also reads or writes."""

import os
from collections.abc import Hashable, Iterable
from contextlib import suppress
from importlib.machinery import all_suffixes
from pathlib import Path
from stat import S_ISREG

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
        if _is_module(path):
            raise InputError(
                f"{flag} {os.fspath(path)!r} is a Python module, which a program or protocol may "
                f"import, and would be overwritten: give {flag} another path"
            )
        uses[identity] = flag, path


def require_apart_from_standard_output(written: Iterable[Use]) -> None:
    """A file that is replaced takes with it all that is printed to it."""
    status = os.fstat(1)
    for flag, path in written:
        if (
            path
            and S_ISREG(status.st_mode)
            and _identity(path) == (status.st_dev, status.st_ino, "")
        ):
            raise InputError(
                f"{flag} {os.fspath(path)!r} and standard output are the same file, which cannot "
                f"hold both: give {flag} another path"
            )


def _is_module(path: PathLike) -> bool:
    """Any counts, since an import inside a function is not known until it runs."""
    with suppress(OSError, RuntimeError, ValueError):
        file = Path(path).expanduser().resolve()
        return file.is_file() and file.name.endswith(tuple(all_suffixes()))
    return False


def _identity(path: PathLike) -> Hashable:
    """The inode of a file that exists, or else the place where it would be made."""
    # A path that cannot be followed gets its own message when it is opened.
    with suppress(OSError, RuntimeError, ValueError):
        path = Path(path).expanduser().resolve()
        anchor, name = (path, "") if path.exists() else (path.parent, path.name)
        status = anchor.stat()
        return status.st_dev, status.st_ino, name
    return os.fspath(path)
