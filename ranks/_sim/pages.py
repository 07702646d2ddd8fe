"""Large arrays that take memory only where they are written."""

import contextlib
import math
import mmap

import numpy as np
from numpy.typing import DTypeLike

from ranks._backend import Array

_FEWEST_MAPPED_BYTES = 1 << 18


def untouched(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros. NumPy's own ask for huge pages, in which one written row costs 2 MiB."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _FEWEST_MAPPED_BYTES:
        return np.zeros(shape, dtype)
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise MemoryError(f"cannot map {size:,} bytes") from error
    with contextlib.suppress(AttributeError, OSError):  # a system without huge pages
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.ndarray(shape, dtype, pages)
