"""This process's memory, as glibc and Linux count it."""

import ctypes
import gc
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

_MALLINFO = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in _MALLINFO.split())


class Memory(NamedTuple):
    """In bytes.

    Attributes:
        heap: Taken with `malloc` and not freed: MPI's, NumPy's and Python's larger objects.
        resident: All pages in use, with those of windows and of Python's small objects.
    """

    heap: int
    resident: int

    @classmethod
    def now(cls):
        gc.collect()
        _fill_caches()
        libc = _libc()
        libc.malloc_trim(0)  # or freed pages would count as resident
        info, status = libc.mallinfo2(), Path("/proc/self/smaps_rollup").read_text()
        return cls(info.uordblks + info.hblkhd, 1024 * int(re.search(r"Rss: +(\d+)", status)[1]))

    def since(self, earlier):
        return Memory(self.heap - earlier.heap, self.resident - earlier.resident)


def _fill_caches():
    """NumPy and glibc each keep seven freed blocks of every size up to 1 KiB, which count as taken.

    Left alone, these caches would look like a slow leak while a rank meets ever new sizes.
    """
    for size in range(1, 1033):
        blocks = [np.empty(size, np.uint8) for _ in range(16)]
        blocks.clear()


def _libc():
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = _Mallinfo2
    return libc
