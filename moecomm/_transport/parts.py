"""For an exchange that sends a token to a rank once: that rank's part of the token's sum."""

from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Array, Floats, Ints
from moecomm._transport.arithmetic import TERMS_AT_A_TIME, add_up, token_blocks


@dataclass(frozen=True, eq=False)
class Parts:
    """The sums that a rank owes: one for each token that came to it.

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
        hidden, is_here = y.shape[1], self.rows >= 0
        sums, lengths = np.empty((len(self.rows), hidden), y.dtype), is_here.sum(axis=1)
        sums[lengths == 0] = 0  # only a faulty protocol reads a label that names no expert here
        for terms in set(lengths.tolist()) - {0}:  # sums of one length need no padding
            alike = np.flatnonzero(lengths == terms)
            rows = self.rows[alike][is_here[alike]].reshape(-1, terms)
            weights = self.weights[alike][is_here[alike]].reshape(-1, terms)
            for block in token_blocks(len(alike), TERMS_AT_A_TIME // (terms * hidden)):
                with np.errstate(all="ignore"):
                    sums[alike[block]] = add_up(y[rows[block]], weights[block])
        return sums
