"""One rank's part of an MPI window."""

from typing import Any

import numpy as np

from ranks._backend import Allocation, Array

_CACHE_LINE = 64


def padded(nbytes: int) -> int:
    """MPI packs the ranks' segments, so each takes whole cache lines, and at least one."""
    return max(1, -(-nbytes // _CACHE_LINE)) * _CACHE_LINE


def as_array(memory: Any, request: Allocation) -> Array:
    return np.ndarray(request.shape, request.dtype, memory)
