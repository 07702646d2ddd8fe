"""Traffic and load as plain data, the same for a run and for a plan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from moecomm._arrays import Ints

Summary = dict[str, Any]


def traffic(matrix: Ints, nodes: Sequence[int]) -> Summary:
    """`matrix[a, b]` is the bytes that rank a sends to rank b in one round."""
    same_node = np.equal.outer(nodes, nodes)
    return {
        "bytes": int(matrix.sum()),
        "bytes_to_self": int(matrix.trace()),
        "bytes_within_nodes": int(matrix[same_node].sum() - matrix.trace()),
        "bytes_between_nodes": int(matrix[~same_node].sum()),
        "matrix": matrix.tolist(),
    }


def load(rows: Ints) -> Summary:
    return {
        "rows": rows.tolist(),
        "hottest": int(rows.argmax()),
        "imbalance": float(rows.max() / rows.mean()) if rows.any() else 1.0,
    }
