"""The numbers of ranks, and of bytes, that a `Buffer` may be made with."""

from moecomm._clients.arguments import OperatorError, either, unsupported
from moecomm._clients.deepep.checks import check_at_most, check_multiple
from moecomm._plan.libraries.deepep_sizes import (
    ALIGNMENT,
    MOST_BYTES,
    MOST_BYTES_BETWEEN_NODES,
    NODE_RANKS,
    RECOMMENDED_QUEUES,
)

_NORMAL_RANKS = [ranks for ranks in RECOMMENDED_QUEUES if ranks <= NODE_RANKS]


def check_buffer(ranks: int, nvlink_bytes: int, rdma_bytes: int, low_latency_mode: bool) -> None:
    check_whole_nodes(ranks)
    for name, size in (("num_nvl_bytes", nvlink_bytes), ("num_rdma_bytes", rdma_bytes)):
        check_multiple(name, size, ALIGNMENT, "use a size hint, or round it up")
        check_at_most(name, size, MOST_BYTES - ALIGNMENT, "make it for fewer tokens")
    if not low_latency_mode:
        check_one_node(ranks)
        fix = "on one node only low-latency mode uses it, so set low_latency_mode or pass 0"
        check_at_most("num_rdma_bytes", rdma_bytes, 0, fix)
    elif rdma_bytes:
        name = "num_nvl_bytes, beside an RDMA buffer,"
        check_at_most(name, nvlink_bytes, MOST_BYTES_BETWEEN_NODES, "use a size hint")


def check_whole_nodes(ranks: int) -> None:
    if ranks > NODE_RANKS:
        check_multiple("the number of ranks", ranks, NODE_RANKS, "use whole nodes, or only one")


def check_one_node(ranks: int) -> None:
    if ranks > NODE_RANKS:
        raise unsupported(
            f"normal mode on several nodes, which a group of {ranks} ranks means,",
            f"use {either(_NORMAL_RANKS)} ranks, or low-latency mode",
        )


def check_normal_ranks(ranks: int) -> None:
    check_one_node(ranks)
    if ranks not in _NORMAL_RANKS:
        raise OperatorError(
            f"the group's size is {ranks}, but on one node normal mode takes "
            f"{either(_NORMAL_RANKS)} ranks; use a group of such a size"
        )
