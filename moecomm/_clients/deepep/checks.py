"""Checks that both modes make. Each error gives the value, the rule and the fix."""

from collections.abc import Sequence
from typing import Any

import torch

from moecomm._clients.arguments import OperatorError, check_contiguous, check_tensor

_SIZE_HINTS = {
    "num_nvl_bytes": "the config's get_nvl_buffer_size_hint",
    "num_rdma_bytes": "get_low_latency_rdma_size_hint",
}


def check_dense(name: str, tensor: object, dtype: torch.dtype, *shape: int | str) -> None:
    """A contiguous tensor of this dtype and shape, in which a string is an axis of any length."""
    check_tensor(name, tensor, [dtype], shape)
    check_contiguous(name, tensor)


def check_multiple(name: str, value: int, factor: int, fix: str) -> None:
    if value % factor:
        raise OperatorError(f"{name} is {value}, but must be a multiple of {factor}; {fix}")


def check_at_most(name: str, value: int, most: int, fix: str) -> None:
    if value > most:
        raise OperatorError(f"{name} is {value}, but must be at most {most}; {fix}")


def check_even_experts(experts: int, ranks: int) -> None:
    check_multiple("num_experts", experts, ranks, "give each rank equally many experts")


def check_buffer_size(name: str, size: int, needed: int) -> None:
    if size < needed:
        raise OperatorError(
            f"the Buffer's {name} is {size}, but this call needs {needed}; "
            f"make the Buffer with the size that {_SIZE_HINTS[name]} gives"
        )


def unpacked(handle: object, length: int, maker: str) -> Sequence[Any]:
    if not isinstance(handle, tuple | list) or len(handle) != length:
        given = f"has {len(handle)} items" if isinstance(handle, tuple | list) else f"is {handle!r}"
        raise OperatorError(
            f"handle {given}, but must have {length} items; pass the one that {maker} returned"
        )
    return handle


def check_memory_is_not_filled() -> None:
    if (
        torch.are_deterministic_algorithms_enabled()
        and torch.utils.deterministic.fill_uninitialized_memory
    ):
        raise OperatorError(
            "torch's deterministic mode fills new tensors, which would race with DeepEP's stream; "
            "set torch.utils.deterministic.fill_uninitialized_memory to False"
        )
