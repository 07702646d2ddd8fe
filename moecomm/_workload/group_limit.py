"""A model's rule that a token's experts lie in only a few of its groups."""

from dataclasses import dataclass

from moecomm._model.model import Model


@dataclass(frozen=True)
class GroupLimit:
    """The ids form `groups` blocks of `size`, and a token may use `top_groups` of them.

    Attributes:
        best: The router ranks a group on the sum of this many of its best scores.
    """

    groups: int
    top_groups: int
    size: int
    best: int = 1


def group_limit_of(model: Model) -> GroupLimit | None:
    """None if a token may use every group."""
    gating = model.gating
    if not 0 < gating.top_groups < gating.groups:
        return None
    size, left_over = divmod(model.num_ids, gating.groups)
    if left_over or size * gating.top_groups < model.top_k:
        return None  # only a model whose router is unknown may have such groups
    return GroupLimit(gating.groups, gating.top_groups, size, min(gating.group_best, size))
