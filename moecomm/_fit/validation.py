"""How far off a fit is on rows that it has not seen."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from moecomm._arrays import Array
from moecomm._fit.cases import Case
from moecomm._fit.model import Work
from moecomm._fit.solve import solve
from moecomm._plan.topology import Topology

_MOST_FOLDS = 10
# Rows with one key are left out together, so a case measured twice cannot vouch for itself.
LEFT_OUT: dict[str, Callable[[Case], Hashable]] = {
    "rows": lambda case: case,
    "token_counts": lambda case: case.tokens,
    "shapes": lambda case: (case.hidden, case.experts, case.top_k),
    "rank_counts": lambda case: case.ranks,
}


@dataclass(frozen=True)
class Errors:
    """The median and the 90th percentile of |predicted / measured - 1|. 0.05 is 5%."""

    median: float
    p90: float

    @classmethod
    def _of(cls, predicted_us: Array, measured_us: Array) -> Self:
        return cls(*np.quantile(np.abs(predicted_us / measured_us - 1), [0.5, 0.9]).tolist())


def held_out_us(
    left_out: str, cases: Sequence[Case], work: Work, times_us: Array, start: Topology
) -> Array | None:
    """Each row's time by a fit, form included, that left it out. None if all rows have one key."""
    keys = [LEFT_OUT[left_out](case) for case in cases]
    distinct = sorted(set(keys), key=repr)
    if len(distinct) < 2:
        return None
    order = np.random.default_rng(0).permutation(len(distinct)) % _MOST_FOLDS
    fold_of = dict(zip(distinct, order, strict=True))
    folds, predicted = np.array([fold_of[key] for key in keys]), np.empty(len(cases))
    for fold in np.unique(folds):
        unseen = folds == fold
        solution = solve(work.only(~unseen), times_us[~unseen], start)
        predicted[unseen] = work.only(unseen).times_us(solution.topology)
    return predicted
