"""The ways in which torch_npu says which rows belong to which expert."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, takewhile

import torch

from moecomm._clients.arguments import OperatorError, check_range, check_tensor

RUNNING_SUMS, COUNTS, PAIRS = LIST_TYPES = 0, 1, 2


def counted_rows(name: str, counts: Sequence[int], height: int) -> list[slice]:
    """Each group's rows. Those past the last group belong to none."""
    if min(counts, default=0) < 0:
        raise OperatorError(f"{name} gives a group {min(counts)} rows, but needs 0 or more")
    if sum(counts) > height:
        raise OperatorError(
            f"{name} is read as counts and adds up to {sum(counts)}, but x has only {height}; "
            "pass counts, not running sums"
        )
    return [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]


def listed_rows(
    group_list: torch.Tensor, list_type: int, groups: int, height: int
) -> list[tuple[int, slice]]:
    """The index of a weight and its rows, for each entry that the device reads."""
    shape = [groups, 2] if list_type == PAIRS else [groups]
    when = f" for {groups} groups and group_list_type {list_type}"
    check_tensor("group_list", group_list, [torch.int64], shape, when=when)
    entries = group_list.tolist()
    if list_type == RUNNING_SUMS:
        _check_running_sums(entries, height)
        return [(group, slice(*ends)) for group, ends in enumerate(pairwise([0, *entries]))]
    if list_type == COUNTS:
        return list(enumerate(counted_rows("group_list", entries, height)))
    pairs = list(takewhile(lambda pair: pair[1], entries))  # the device stops at a count of 0
    indices, counts = [index for index, _ in pairs], [count for _, count in pairs]
    for index in indices:
        check_range("a weight's index in group_list", index, 0, groups - 1)
    return list(zip(indices, counted_rows("group_list", counts, height), strict=True))


def _check_running_sums(ends: list[int], height: int) -> None:
    for at, (start, end) in enumerate(pairwise([0, *ends])):
        if end < start:
            raise OperatorError(
                f"group_list[{at}] is {end}, after {start}, but running sums must not decrease; "
                "for counts, pass group_list_type=1"
            )
    if ends[-1] > height:
        raise OperatorError(f"group_list ends at {ends[-1]}, but x has only {height}; shorten it")
