"""Placements as arrays: SGLang's expert for each slot, and omni-infer's 0/1 for each rank."""

import reprlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from moecomm._arrays import Array
from moecomm._model.layers import layers_held
from moecomm._model.model import Model
from moecomm._workload.balancer import Placement
from moecomm._workload.map_checks import (
    bad_map,
    checked_experts,
    require_all,
    require_devices,
    require_few_slots,
)

SHAPES = "SGLang's [layers, slots] or omni-infer's [ranks, layers, experts]"
_MOST_ENTRIES = 1 << 28

# Takes a layer, the ranks and the shared ranks. Gives the experts of each rank that is not shared.
Map = Callable[[int, int, int], Placement]


def map_of_array(file: Path, array: Array, model: Model) -> Map:
    if array.dtype.kind not in "biuf" or not array.size or array.ndim not in (1, 2, 3):
        problem = f"this is {array.dtype!s:.40} {list(array.shape)}: give numbers, as {SHAPES}"
        raise bad_map(file, "", problem)
    if array.size > _MOST_ENTRIES:
        problem = f"there are {array.size:,} entries, but the limit is {_MOST_ENTRIES:,}"
        raise bad_map(file, "", f"{problem}: keep only the layer that you want")
    if array.ndim < 3:
        return partial(of_slots, file, "", np.atleast_2d(array), model)
    if array.shape[2] != model.num_experts:
        raise bad_map(
            file,
            "",
            f"the shape is {list(array.shape)}, but it must be [ranks, layers, "
            f"{model.num_experts}]: check --model and the order of axes",
        )
    return partial(_of_marks, file, array, model)


def of_slots(
    file: Path, key: str, layers: Any, model: Model, layer: int, ranks: int, shared_ranks: int
) -> Placement:
    """`layers` is [layers, slots], as lists or an array. The ranks take the slots in order."""
    position = layers_held(file, len(layers), model, layer).index(layer)
    place, slots, holders = f"{key}[{position}]", layers[position], ranks - shared_ranks
    if not isinstance(slots, list | np.ndarray):
        raise bad_map(file, place, f"{reprlib.repr(slots)} is no list: give each slot's expert")
    require_few_slots(file, place, len(slots))
    slots = slots if isinstance(slots, list) else slots.tolist()
    experts = checked_experts(file, place, slots, model)
    require_all(file, place, (experts,), model)
    each, left_over = divmod(len(experts), holders)
    if left_over:
        besides = " besides the shared ones" if shared_ranks else ""
        raise bad_map(
            file,
            place,
            f"{len(experts)} slots do not divide over {holders} ranks{besides}: "
            "use the -n that the map was made for",
        )
    return tuple(experts[first : first + each] for first in range(0, len(experts), each))


def _of_marks(
    file: Path, marks: Array, model: Model, layer: int, ranks: int, shared_ranks: int
) -> Placement:
    """Ranks may hold unequally many experts, as they do in omni-infer's own patterns."""
    position = layers_held(file, marks.shape[1], model, layer).index(layer)
    place = f"[:, {position}]"
    require_devices(file, place, len(marks), ranks, shared_ranks)
    held = np.array(marks[:, position])
    if len(wrong := np.argwhere((held != 0) & (held != 1))):
        rank, expert = wrong[0]
        problem = f"{held[rank, expert]} is neither 0 nor 1: mark the experts that each rank holds"
        raise bad_map(file, f"[{rank}, {position}, {expert}]", f"{problem}; counts are for --load")
    require_few_slots(file, place, int(np.count_nonzero(held)))
    placement = tuple(tuple(np.flatnonzero(row).tolist()) for row in held)
    require_all(file, place, placement, model)
    return placement
