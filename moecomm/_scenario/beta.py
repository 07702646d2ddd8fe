"""What `--norm-beta` holds: a number, a .npy file, or from Python an array."""

import os
from typing import Any

import numpy as np

from moecomm._errors import InputError
from moecomm._io.reading import existing_file, parsing


def beta_file(given: object) -> str | None:
    """Any text that is no number is a path."""
    if isinstance(given, str):
        try:
            float(given)
        except ValueError:
            return given
    return os.fsdecode(given) if isinstance(given, os.PathLike) else None


def read_beta(given: Any) -> Any:
    """The values, which the norm has yet to check."""
    if (path := beta_file(given)) is None:
        return float(given) if isinstance(given, str) else given
    try:
        file = existing_file(path)
    except InputError as error:
        raise InputError(
            f"--norm-beta takes one number, such as 0.1, or a .npy file: {error}"
        ) from None
    with parsing(file, ".npy"):
        # Mapped, so that a huge file is refused by its shape before it is read.
        return np.lib.format.open_memmap(file, "r")
