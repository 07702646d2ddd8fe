"""Between torch's tensors and NumPy's arrays, with no copy."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch

from moecomm._arrays import Array

# torch hands NumPy none of these, so they cross as integers of the same width.
_NARROW_FLOATS: dict[torch.dtype, np.dtype[Any]] = {
    getattr(torch, name): np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e5m2")
}


def as_array(tensor: torch.Tensor) -> Array:
    if (dtype := _NARROW_FLOATS.get(tensor.dtype)) is None:
        return np.asarray(tensor.detach().numpy())
    bits = tensor.detach().view(torch.int8 if dtype.itemsize == 1 else torch.int16)
    return np.asarray(bits.numpy()).view(dtype)


def as_tensor(array: Array) -> torch.Tensor:
    if array.dtype not in _NARROW_FLOATS.values():
        return torch.from_numpy(array)
    dtype: torch.dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(array.view(f"int{8 * array.itemsize}")).view(dtype)


def unwritten(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Every byte is 0xFF, which is NaN or -1, so that a read of what no device wrote shows."""
    tensor = torch.empty(tuple(shape), dtype=dtype, device="cpu")
    tensor.untyped_storage().fill_(0xFF)
    return tensor


def partly_written(rows: Array, length: int) -> torch.Tensor:
    """A tensor of `length` rows that begins with a copy of these. The others are `unwritten`."""
    first = as_tensor(rows)
    tensor = unwritten((length, *rows.shape[1:]), first.dtype)
    tensor[: len(rows)] = first
    return tensor
