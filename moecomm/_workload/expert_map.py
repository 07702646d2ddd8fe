"""Expert placements, in the JSON that vllm-ascend takes as `expert_map_path`."""

import reprlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._io.atomic import replacing
from moecomm._io.reading import PathLike, existing_file, read_json_object
from moecomm._model.layers import layers_held
from moecomm._model.model import Model
from moecomm._workload.balancer import Placement


def read_expert_map(
    path: PathLike, model: Model, layer: int, *, ranks: int, shared_ranks: int = 0
) -> tuple[tuple[int, ...], ...]:
    """The experts of each rank in one layer. A map leaves the shared ranks out."""
    return open_expert_map(path, model)(layer, ranks, shared_ranks)


def open_expert_map(path: PathLike, model: Model) -> Callable[[int, int, int], Placement]:
    """Parses a file once. What it returns takes a layer, the ranks and the shared ranks."""
    file = existing_file(path)
    layers = _list_at(file, "", read_json_object(file), "layer_list", "moe_layer_count")
    return partial(_of_devices, file, layers, model)


def _of_devices(
    file: Path, layers: list[Any], model: Model, layer: int, ranks: int, shared_ranks: int
) -> Placement:
    """Position counts, not `layer_id` or `device_id`."""
    position = layers_held(file, len(layers), model, layer).index(layer)
    place = f"layer_list[{position}]"
    devices = _list_at(file, place, layers[position], "device_list", "device_count")
    if len(devices) != ranks - shared_ranks:
        besides = " besides the shared ones" if shared_ranks else ""
        raise _bad(
            file,
            place,
            f"the map is for {len(devices)} devices, but there are {ranks - shared_ranks} "
            f"ranks{besides}: use -n {len(devices) + shared_ranks}, or another map",
        )
    placement: list[tuple[int, ...]] = []
    for rank, device in enumerate(devices):
        at = f"{place}.device_list[{rank}]"
        placement.append(_experts(file, at, device, model.num_experts))
        if len(placement[rank]) != len(placement[0]):
            raise _bad(
                file,
                at,
                f"this device has {len(placement[rank])} slots and the first has "
                f"{len(placement[0])}: give all the same number",
            )
    if missing := set(range(model.num_experts)).difference(*placement):
        raise _bad(
            file,
            place,
            f"no device holds expert {min(missing)} of {model.num_experts}: "
            "give every expert a slot, or check --model",
        )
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
            f"number on each: add --spare {-sum(map(len, placement)) % len(placement)}"
        )
    return [
        f'{{"device_id": {rank}, "device_expert": {list(map(int, experts))}}}'
        for rank, experts in enumerate(placement)
    ]


def _experts(file: Path, place: str, device: Any, num_experts: int) -> tuple[int, ...]:
    experts = _list_at(file, place, device, "device_expert")
    for slot, expert in enumerate(experts):
        if type(expert) not in (int, float) or not 0 <= expert < num_experts or expert % 1:
            raise _bad(
                file,
                f"{place}.device_expert[{slot}]",
                f"{reprlib.repr(expert)} is no expert: "
                f"use a whole number from 0 to {num_experts - 1}, or check --model",
            )
    return tuple(map(int, experts))


def _list_at(file: Path, place: str, parent: Any, key: str, count_key: str = "") -> list[Any]:
    items = parent.get(key) if isinstance(parent, dict) else None
    if not isinstance(items, list) or not items:
        raise _bad(file, place, f"{key} is missing, empty or no list: give a vllm-ascend map")
    if count_key and parent.get(count_key, len(items)) != len(items):
        raise _bad(
            file,
            place,
            f"{count_key} is {reprlib.repr(parent[count_key])}, "
            f"but {key} has {len(items)} entries: make them agree",
        )
    return items


def _bad(file: Path, place: str, problem: str) -> InputError:
    return InputError(f"{str(file)!r}, {place or 'top level'}: {problem}")
