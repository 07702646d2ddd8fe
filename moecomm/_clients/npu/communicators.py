"""From the name of an HCCL communicator to the lane that an operator's calls are made on."""

from moecomm._clients.arguments import check_choice
from moecomm._clients.calls.lanes import Lane
from moecomm._clients.device.groups import lane_named


def checked_lane(name: str, size_argument: str, size: int) -> Lane:
    """`size_argument` is the operator's own name for the size of the group."""
    lane = lane_named(name, "torch_npu")
    check_choice(size_argument, size, (lane.size,), ", the number of ranks in the group")
    return lane
