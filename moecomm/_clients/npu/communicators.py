"""From the name of an HCCL communicator to the lane that an operator's calls are made on."""

from moecomm._clients.arguments import check_choice
from moecomm._clients.calls.lanes import Lane
from moecomm._clients.device.groups import lane_named


def checked_lane(name: str, **world_size: int) -> Lane:
    """`world_size` is one keyword: the operator's own argument for the size of the group."""
    lane = lane_named(name, "torch_npu")
    for argument, size in world_size.items():
        check_choice(argument, size, (lane.size,), ", the number of ranks in the group")
    return lane
