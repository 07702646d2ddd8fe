"""A job's files, and the one lock that guards them.

The locks are POSIX record locks, which belong to a process: the kernel frees them at its death, and
a forked child does not inherit them. But closing any descriptor of a file drops the process's lock
on it, so no locked file is mapped, or opened twice.
"""

import fcntl
import json
import math
import mmap
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ranks._backend import Array
from ranks._host.atomic import replacing

_SUBFOLDER = "ranks-job"  # so that the caller's own files are never taken for the job's


class Lock:
    """A `with` block on it excludes other processes. Such blocks must not be nested."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def __enter__(self) -> None:
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)

    def __exit__(self, *_: object) -> None:
        fcntl.lockf(self._descriptor, fcntl.LOCK_UN)

    def take_if_free(self) -> bool:
        """Keeps the lock until `close`."""
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):  # POSIX allows either
            return False
        return True

    @property
    def is_removed(self) -> bool:
        return not os.fstat(self._descriptor).st_nlink

    def close(self) -> None:
        os.close(self._descriptor)


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._root = folder / _SUBFOLDER
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self.lock = Lock(self.path("lock"))

    def path(self, name: str) -> Path:
        return self._root / name

    def mapped(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An array that all who ask for it share. It starts as zeros, which take no space."""
        nbytes = max(1, math.prod(shape) * np.dtype(dtype).itemsize)
        with self.path(name).open("a+b") as file:
            if os.fstat(file.fileno()).st_size < nbytes:
                file.truncate(nbytes)
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), nbytes))

    def write_note(self, name: str, note: object) -> None:
        with replacing(self.path(name)) as draft:
            draft.write_text(json.dumps(note))

    def read_note(self, name: str) -> Any:
        """None if it has not been written."""
        try:
            return json.loads(self.path(name).read_text())
        except FileNotFoundError:
            return None

    def remove(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)
