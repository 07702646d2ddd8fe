"""What an exchange has moved, from the ranks' own accounts."""

from collections.abc import Mapping, Sequence

import numpy as np

import ranks
from moecomm._arrays import Ints


def moved_bytes(profiles: Sequence[Mapping[str, ranks.Profile]], phase: str) -> Ints:
    """[ranks, ranks], from row to column, in a phase and those nested in it. Gets count too."""
    matrix = np.zeros((len(profiles), len(profiles)), np.int64)
    for rank, by_phase in enumerate(profiles):
        for name, profile in by_phase.items():
            if name.partition("/")[0] == phase:
                put, got = profile.bytes_put, profile.bytes_got
                matrix[rank, list(put)] += np.fromiter(put.values(), int)
                matrix[list(got), rank] += np.fromiter(got.values(), int)
    return matrix
