"""Tells a file's kind from its first bytes, and opens it without ever loading a pickle."""

import math
import re
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np

from moecomm._arrays import Array
from moecomm._errors import InputError
from moecomm._io.reading import parsing

HEAD_BYTES = 4096
NPY = np.lib.format.MAGIC_PREFIX
_PICKLE_OR_ZIP = re.compile(rb"\x80[\x02-\x05]|PK\x03\x04")


def head_of(file: Path, kind: str, *, convert: str) -> bytes:
    """`convert` says what to do with a pickle, once the user has opened it."""
    with parsing(file, kind), file.open("rb") as stream:
        head = stream.read(HEAD_BYTES)
    if _PICKLE_OR_ZIP.match(head):
        raise InputError(
            f"{str(file)!r} is a pickle or an archive (.pt, .npz, .xlsx), and those are never "
            f"loaded: if you trust it, open it yourself and {convert}"
        )
    return head


def mapped_npy(file: Path, head: bytes, shape: str) -> Array:
    """Mapped, so that only the part that is used is ever in memory."""
    # NumPy warns of a header that is old or damaged, and then reads or refuses it all the same.
    with parsing(file, ".npy"), warnings.catch_warnings(action="ignore"):
        _refuse_objects(file, head, shape)
        array: Array = np.load(file, mmap_mode="r", allow_pickle=False)
        return array


def embedded_npy(file: Path, data: bytes, shape: str) -> Array:
    """A view of `data`. numpy.load would first allocate whatever size the header claims."""
    with parsing(file, "base64 .npy"), warnings.catch_warnings(action="ignore"):
        _refuse_objects(file, data, shape)
        stream, npy = BytesIO(data), np.lib.format
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        sizes, is_fortran, dtype = read_header(stream)
        values = np.frombuffer(data, dtype, math.prod(sizes), offset=stream.tell())
        return values.reshape(sizes, order="F" if is_fortran else "C")


def _refuse_objects(file: Path, npy: bytes, shape: str) -> None:
    if re.search(rb"'\|O\d*'", npy[:HEAD_BYTES].partition(b"\n\x00")[0]):
        raise InputError(
            f"{str(file)!r} holds pickled Python objects, which are never loaded: "
            f"save one integer array, {shape}"
        )


def refuse_text_above_json(file: Path, start: str) -> None:
    """For a file that does not begin as JSON, and would be taken for a table."""
    if below := re.search(r'^[ \t]*(data: ?)?\{\s*"', start, re.MULTILINE):
        above = start[: below.start()].partition("\n")[0].strip()[:40]
        raise InputError(f"{str(file)!r} has {above!r} above its JSON: keep only the JSON")
