"""The time of one pass through all layers, and what two overlapping micro-batches save of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moecomm._plan.round import Round


@dataclass(frozen=True, kw_only=True)
class LayerFigures:
    """One MoE layer of a plan. Its times are estimates.

    Attributes:
        layer: The model's number for it.
        time_us: The next three, one after the other.
        experts_us: 0 if the plan has no time for the experts.
        bytes, bytes_between_nodes: Of dispatch and combine together.
        imbalance: Max/mean of the rows that ranks receive.
    """

    layer: int
    time_us: float
    dispatch_us: float
    experts_us: float
    combine_us: float
    bytes: int
    bytes_between_nodes: int
    imbalance: float


@dataclass(frozen=True, kw_only=True)
class Step:
    """An estimate of one pass through the model. Each figure is over all layers.

    Attributes:
        time_us: The whole pass. Without overlap, it is the sum of the next four.
        time_is_estimate: Always true: nothing was measured.
        experts_us: 0 if the plan has no time for the experts.
        attention_us: What `--attention-us` gave, for every layer.
        bytes, bytes_between_nodes: Of dispatch and combine together.
        whole_batch_us: With two micro-batches, the time of the pass with one. Else None.
        overlap_saves_us: That less `time_us`. It is negative where two micro-batches are slower.
    """

    time_us: float
    time_is_estimate: bool = True
    dispatch_us: float
    experts_us: float
    combine_us: float
    attention_us: float
    bytes: int
    bytes_between_nodes: int
    whole_batch_us: float | None
    overlap_saves_us: float | None


def layer_figures(layer: int, round: Round) -> LayerFigures:
    sent, nodes = round.sent("dispatch", "combine"), round.traffic.nodes
    return LayerFigures(
        layer=layer,
        time_us=round.time_us,
        dispatch_us=round.phase_us("dispatch"),
        experts_us=round.experts_us,
        combine_us=round.phase_us("combine"),
        bytes=int(sent.sum()),
        bytes_between_nodes=int(sent.sum() - sent[np.equal.outer(nodes, nodes)].sum()),
        imbalance=round.rank_load.imbalance,
    )


def step_of(
    layers: Sequence[LayerFigures], depth: int, attention_us: float, whole_batch_us: float | None
) -> Step:
    """`depth` counts the dense layers too. `whole_batch_us` is the MoE layers' time with one
    micro-batch, and is given if `layers` have two.
    """
    if whole_batch_us is None:
        time_us = depth * attention_us + sum(layer.time_us for layer in layers)
    else:
        time_us = _overlapped_us(layers, depth, attention_us)
        whole_batch_us += depth * attention_us
    return Step(
        time_us=time_us,
        dispatch_us=sum(layer.dispatch_us for layer in layers),
        experts_us=sum(layer.experts_us for layer in layers),
        combine_us=sum(layer.combine_us for layer in layers),
        attention_us=depth * attention_us,
        bytes=sum(layer.bytes for layer in layers),
        bytes_between_nodes=sum(layer.bytes_between_nodes for layer in layers),
        whole_batch_us=whole_batch_us,
        overlap_saves_us=None if whole_batch_us is None else whole_batch_us - time_us,
    )


def _overlapped_us(layers: Sequence[LayerFigures], depth: int, attention_us: float) -> float:
    """Two equal halves take turns at the cores and at the links, each doing its stages in order."""
    by_number = {layer.layer: layer for layer in layers}
    free, ready = {"cores": 0.0, "links": 0.0}, [0.0, 0.0]
    for number in range(depth):
        stages = [("cores", attention_us)]
        if layer := by_number.get(number):
            stages += [("links", layer.dispatch_us), ("cores", layer.experts_us)]
            stages += [("links", layer.combine_us)]
        for unit, of_both_us in stages:
            for half in range(2) if of_both_us else ():
                free[unit] = ready[half] = max(free[unit], ready[half]) + of_both_us / 2
    return max(ready)
