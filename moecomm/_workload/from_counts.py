"""Tokens that are made up to have the experts' loads that a server counted."""

import numpy as np

from moecomm._arrays import Array
from moecomm._workload.choices import Choices, require_few_enough, require_memory
from moecomm._workload.group_limit import GroupLimit
from moecomm._workload.proportional import Proportional

# Beyond this many on all ranks, each rank repeats its tokens, and a plan counts them only once.
_MOST_DISTINCT_TOKENS = 3 << 14
_SHORTEST_BLOCK = 32
_MISSED_SHARE = 0.01  # of the rows, from which the user is told
_MADE_UP = (
    "The traffic is made from counts, which cannot tell which experts a token chose together: "
    "each expert's load follows them, and the tokens are made up."
)


class FromCounts:
    """Makes one layer's tokens, for any number of ranks. `counts` has an entry for each id."""

    def __init__(self, counts: Array, top_k: int, limit: GroupLimit | None, seed: int) -> None:
        self._counts, self._top_k = counts, top_k
        self._supply = Proportional(counts, top_k, limit, seed)

    def choices(self, *, ranks: int, tokens: int) -> tuple[Choices, tuple[str, ...]]:
        """`tokens` is over all ranks. Also returns notes for the user."""
        require_few_enough(tokens, self._top_k)
        block, left_over = divmod(tokens, ranks)
        while ranks * block > _MOST_DISTINCT_TOKENS and block >= 2 * _SHORTEST_BLOCK:
            block //= 2
        drawn = tokens if left_over else ranks * block
        require_memory(drawn, self._top_k)
        pool = self._supply.ids(drawn)
        made = Choices(
            pool=pool, ranks=ranks, tokens=tokens, block=block if drawn < tokens else None
        )
        return made, (_MADE_UP, *self._misses(pool))

    def _misses(self, pool: Array) -> list[str]:
        counts, notes = self._counts, []
        if (share := counts.max() / counts.sum()) * self._top_k > 1 + _MISSED_SHARE:
            notes.append(
                f"Expert {counts.argmax()} has {share:.1%} of the counts, but at top-{self._top_k} "
                f"none can have over {1 / self._top_k:.1%} of the rows, so the others get the rest."
            )
        loads = np.bincount(pool.ravel(), minlength=len(counts))
        moved = (loads - self._supply.wanted(len(pool))).clip(0)
        if moved[moved > 1].sum() > _MISSED_SHARE * pool.size:  # one row more is only rounding
            notes.append(
                f"{moved.sum() / pool.size:.0%} of the rows go to other experts than the counts "
                "say, to keep each token within the model's group limit: --no-group-limit lifts it."
            )
        return notes
