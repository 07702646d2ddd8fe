"""Replace a file whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from moecomm._errors import InputError
from moecomm._io.reading import PathLike, reason


def check_writable(path: PathLike) -> None:
    """Raise InputError unless `replacing(path)` can work. Leaves nothing behind."""
    _create_beside(path)[1].unlink()


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary file, which takes the place of `path` if the block succeeds.

    A symbolic link stays and its target is replaced. A file that exists keeps its permissions.
    An OSError in the block, such as a full disk, becomes an InputError.
    """
    target, temporary = _create_beside(path)
    try:
        # Noted now and set at the end, since some writers swap in a private file of their own.
        mode = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode & 0o777)
        temporary.replace(target)
    except OSError as error:
        raise _unwritable(path, reason(error)) from error
    finally:
        temporary.unlink(missing_ok=True)


def _create_beside(path: PathLike) -> tuple[Path, Path]:
    """Return the real file behind `path`, and a new empty file in the same folder."""
    try:
        given = Path(path).expanduser()
        if given.is_dir() or os.fspath(path).endswith(os.sep):
            raise _unwritable(path, "it names a folder, not a file")
        if given.exists() and not given.is_file():
            raise _unwritable(path, "it is not a regular file")
        target = given.resolve()
        if not target.parent.is_dir():
            raise _unwritable(path, f"there is no folder {str(target.parent)!r}")
        if target.exists() and not os.access(target, os.W_OK):
            raise _unwritable(path, "it is read-only")
        temporary = target.with_name(f".moecomm-{secrets.token_hex(6)}{given.suffix}")
        temporary.touch(exist_ok=False)
    except (OSError, RuntimeError) as error:  # RuntimeError: a loop of links, an unknown ~user
        raise _unwritable(path, reason(error)) from error
    return target, temporary


def _unwritable(path: PathLike, why: str) -> InputError:
    return InputError(f"cannot write {os.fspath(path)!r}: {why}; choose another path")
