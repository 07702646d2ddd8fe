"""Each of torch's collectives meets on a lane first, so that no rank gets stuck inside gloo.

Every function of `torch.distributed` ends in a method of the group, however it was imported.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed import ProcessGroup

from moecomm._clients.device.groups import is_joined, lane_of

# The function that a finding names, and its methods in the versions of torch since 2.6.
_METHODS = {
    "barrier": ("barrier",),
    "monitored_barrier": ("monitored_barrier",),
    "broadcast": ("broadcast",),
    "all_reduce": ("allreduce", "allreduce_coalesced"),
    "reduce": ("reduce",),
    "all_gather": ("allgather", "allgather_coalesced"),
    "all_gather_into_tensor": (
        "all_gather_single",
        "_allgather_base",
        "all_gather_single_coalesced",
        "allgather_into_tensor_coalesced",
    ),
    "gather": ("gather",),
    "scatter": ("scatter",),
    "reduce_scatter": ("reduce_scatter",),
    "reduce_scatter_tensor": (
        "reduce_scatter_single",
        "_reduce_scatter_base",
        "reduce_scatter_single_coalesced",
        "reduce_scatter_tensor_coalesced",
    ),
    "all_to_all": ("alltoall",),
    "all_to_all_single": ("all_to_all_single", "alltoall_base"),
}
_MAY_BE_STACKED = "all_gather_into_tensor", "reduce_scatter_tensor"


def install() -> None:
    for function, methods in _METHODS.items():
        for method in set(methods).intersection(vars(ProcessGroup)):
            setattr(ProcessGroup, method, _gated(function, getattr(ProcessGroup, method)))


def _gated(function: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def gated(group: ProcessGroup, *arguments: Any, **keywords: Any) -> Any:
        if is_joined(group):
            lane_of(group, "torch.distributed").start(f"torch.distributed.{function}")()
        run = _all_to_all if function == "all_to_all" and is_joined(group) else method
        return run(group, *(_for_gloo(function, each) for each in arguments), **keywords)

    return gated


def _all_to_all(
    group: ProcessGroup,
    output_tensors: list[torch.Tensor],
    input_tensors: list[torch.Tensor],
    *options: Any,
    **named_options: Any,
) -> Any:
    """In one piece, since gloo's own takes tensors of one size only, and torch 2.6 has none."""
    sizes = [[each.numel() for each in side] for side in (output_tensors, input_tensors)]
    sent = torch.cat([each.detach().flatten() for each in input_tensors])
    got, gloo = sent.new_empty(sum(sizes[0])), group._get_backend(torch.device("cpu"))
    work = gloo.alltoall_base(got, sent, *sizes, *options, **named_options)
    work.wait()
    for output, part in zip(output_tensors, got.split(sizes[0]), strict=True):
        output.detach().copy_(part.view_as(output))
    return work


def _for_gloo(function: str, argument: Any) -> Any:
    """A view that gloo accepts. It knows no FP8, no int16 and no stack of the ranks' tensors."""
    if isinstance(argument, list):
        return [_for_gloo(function, each) for each in argument]
    if not isinstance(argument, torch.Tensor):
        return argument
    if function in _MAY_BE_STACKED and argument.is_contiguous():
        argument = argument.detach().view(-1)
    if "reduce" in function:
        return argument
    if argument.is_floating_point() and argument.itemsize == 1:
        return argument.detach().view(torch.uint8)
    return argument.view(torch.float16) if argument.dtype == torch.int16 else argument
