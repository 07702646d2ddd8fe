"""Reads placement files, and writes the JSON that vllm-ascend takes as `expert_map_path`."""

import reprlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._io.atomic import replacing
from moecomm._io.reading import PathLike, existing_file, parsed_json, read_text
from moecomm._model.layers import layers_held
from moecomm._model.model import Model
from moecomm._workload.array_maps import SHAPES, Map, map_of_array, of_slots
from moecomm._workload.balancer import MOST_SLOTS, Placement
from moecomm._workload.kinds import NPY, head_of, mapped_npy
from moecomm._workload.map_checks import (
    bad_map,
    checked_experts,
    require_all,
    require_devices,
    require_few_slots,
)
from moecomm._workload.stretches import long_stretches

_SGLANG_KEY = "physical_to_logical_map"
_MOST_JSON_MIB = 128
_CONVERT = (
    "save the map as .npy; for SGLang's that is "
    f'numpy.save("map.npy", torch.load(FILE, map_location="cpu")["{_SGLANG_KEY}"])'
)


def open_expert_map(path: PathLike, model: Model) -> Map:
    """Parses a file once. Its kind is told from its content."""
    file = existing_file(path)
    head = head_of(file, "placement", convert=_CONVERT)
    if head.startswith(NPY):
        return map_of_array(file, mapped_npy(file, head, SHAPES), model)
    _refuse_huge_layers(file, text := read_text(file, _MOST_JSON_MIB))
    value, key = parsed_json(file, text), ""
    if isinstance(value, dict):
        if _SGLANG_KEY in value:
            value, key = value[_SGLANG_KEY], _SGLANG_KEY
        elif "logical_count" in value:
            raise bad_map(file, "", "these are counts, not a map: use --load with --balance")
        else:
            layers = _list_at(file, "", value, "layer_list", "moe_layer_count")
            return partial(_of_devices, file, layers, model)
    if not isinstance(value, list) or not value:
        raise bad_map(file, key, f"{reprlib.repr(value)} is no map: give lists of [layers, slots]")
    return partial(of_slots, file, key, value if isinstance(value[0], list) else [value], model)


def _refuse_huge_layers(file: Path, text: str) -> None:
    """Before parsing, which takes seconds for them. A comma follows a slot, or a key's value."""
    between_layers = '"device_list"' if '"device_list"' in text else "["
    for _, layer in long_stretches(text, between_layers, 2 * MOST_SLOTS):
        if layer.count(",") - layer.count(":") > MOST_SLOTS:
            raise bad_map(file, "", f"a layer has too many slots: the limit is {MOST_SLOTS:,}")


def _of_devices(
    file: Path, layers: list[Any], model: Model, layer: int, ranks: int, shared_ranks: int
) -> Placement:
    """Position counts, not `layer_id` or `device_id`."""
    position = layers_held(file, len(layers), model, layer).index(layer)
    place = f"layer_list[{position}]"
    devices = _list_at(file, place, layers[position], "device_list", "device_count")
    require_devices(file, place, len(devices), ranks, shared_ranks)
    placement: list[tuple[int, ...]] = []
    for rank, device in enumerate(devices):
        at = f"{place}.device_list[{rank}]"
        experts = _list_at(file, at, device, "device_expert")
        if rank == 0:  # the others must have as many
            require_few_slots(file, place, len(devices) * len(experts))
        placement.append(checked_experts(file, f"{at}.device_expert", experts, model))
        if len(placement[rank]) != len(placement[0]):
            raise bad_map(
                file,
                at,
                f"this device has {len(placement[rank])} slots and the first has "
                f"{len(placement[0])}: give all the same number",
            )
    require_all(file, place, tuple(placement), model)
    return tuple(placement)


def write_expert_map(path: PathLike, placements: Sequence[Sequence[Sequence[int]]]) -> None:
    """Replace `path` with a map of these placements, one for each MoE layer."""
    # A device a line is easier to read than json's indent, and several times as fast to write.
    layers = ",\n".join(
        f' {{"layer_id": {position}, "device_count": {len(placement)}, "device_list": [\n'
        + ",\n".join(f"  {device}" for device in _devices(placement))
        + "]}"
        for position, placement in enumerate(placements)
    )
    text = f'{{"moe_layer_count": {len(placements)}, "layer_list": [\n{layers}]}}'
    with replacing(path) as temporary:
        temporary.write_text(text + "\n", encoding="utf-8")


def _devices(placement: Sequence[Sequence[int]]) -> list[str]:
    if len(slots := {len(experts) for experts in placement}) != 1:
        raise InputError(
            f"ranks hold {min(slots)} to {max(slots)} experts, but an expert map needs the same "
            "number on each: add --spare auto"
        )
    return [
        f'{{"device_id": {rank}, "device_expert": {list(map(int, experts))}}}'
        for rank, experts in enumerate(placement)
    ]


def _list_at(file: Path, place: str, parent: Any, key: str, count_key: str = "") -> list[Any]:
    items = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(items, list) or not items:
        other = "" if place else f", or SGLang's {_SGLANG_KEY}"
        problem = f"{key} is missing, empty or no list: give a vllm-ascend map{other}"
        raise bad_map(file, place, problem)
    if count_key and parent.get(count_key, len(items)) != len(items):
        raise bad_map(
            file,
            place,
            f"{count_key} is {reprlib.repr(parent[count_key])}, "
            f"but {key} has {len(items)} entries: make them agree",
        )
    return items
