"""For an exchange that sends a token to a rank once: that rank's part of the token's sum."""

from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Array, Floats, Ints
from moecomm._transport.arithmetic import TERMS_AT_A_TIME, token_blocks, weighted_sum


@dataclass(frozen=True, eq=False)
class Parts:
    """The sums that a rank owes: one for each token that came to it.

    They are sorted by their number of terms, so that sums of one length are made together.

    Attributes:
        sources, tokens: Each token's rank, and its number there.
        turns: How many lower ranks got the same token.
        rows: [parts, top_k], the row of `Incoming` for each k, or -1 if its expert is elsewhere.
        weights: [parts, top_k]
    """

    sources: Ints
    tokens: Ints
    turns: Ints
    rows: Ints
    weights: Floats

    def sum(self, y: Array) -> Array:
        """Each part's weighted rows of `y`, added in float32 in order of k and rounded to even."""
        sums = np.empty((len(self.rows), y.shape[1]), y.dtype)
        is_here, first = self.rows >= 0, 0
        for terms, count in enumerate(np.bincount(is_here.sum(axis=1)).tolist()):
            if count:
                alike = slice(first, first + count)
                rows = self.rows[alike][is_here[alike]].reshape(count, terms)
                weights = self.weights[alike][is_here[alike]].reshape(count, terms)
                for block in token_blocks(count, TERMS_AT_A_TIME // (terms * y.shape[1])):
                    weighted_sum(y[rows[block]], weights[block], sums[alike][block])
                first += count
        return sums
