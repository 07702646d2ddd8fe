"""One layer's weights in a safetensors checkpoint, read an expert at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moecomm._errors import InputError
from moecomm._files.families import Family
from moecomm._files.reading import open_safetensors, read_json_object
from moecomm._files.sources import Folder, HubRepo
from moecomm._layer.model import Model

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_NORM = "model.layers.{layer}.post_attention_layernorm.weight"
_FLOATS = ("BF16", "F16", "F32", "F64")


@dataclass(frozen=True, kw_only=True)
class CheckpointWeights:
    """Holds names and paths only, so it is cheap to send to every rank."""

    family: Family
    layer: int
    files: dict[str, Path]  # by tensor name
    place: Folder | HubRepo
    model: Model

    def router(self) -> NDArray[Any]:
        """[E, H], as stored."""
        name = self.family.router.format(layer=self.layer)
        with open_safetensors(self.files[name]) as file:
            return np.asarray(file.get_tensor(name))

    def norm(self) -> NDArray[Any]:
        """[H], as stored. Found only when asked for, since few runs need it."""
        name = _NORM.format(layer=self.layer)
        files = _checked_files(self.place, {name: [self.model.hidden]}, self.model.name)
        with open_safetensors(files[name]) as file:
            return np.asarray(file.get_tensor(name))

    def expert(self, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """gate_up [2I, H], gate first, and down [H, I], as stored."""
        gate_up = np.concatenate([self._read(part, number) for part in self.family.gate_up])
        return gate_up, self._read(self.family.down, number)

    def shared(self) -> None:
        return None

    def _read(self, template: str, expert: int) -> NDArray[Any]:
        name = template.format(layer=self.layer, expert=expert)
        with open_safetensors(self.files[name]) as file:
            if _is_stacked(template):
                return np.asarray(file.get_slice(name)[int(expert)])
            return np.asarray(file.get_tensor(name))


def open_layer(
    place: Folder | HubRepo, family: Family, model: Model, *, layer: int
) -> CheckpointWeights:
    """Fetch the files that hold a layer, and check its tensors' names, shapes and dtypes."""
    files = _checked_files(place, _expected_shapes(family, model, layer), model.name)
    return CheckpointWeights(family=family, layer=layer, files=files, place=place, model=model)


def _checked_files(
    place: Folder | HubRepo, shapes: dict[str, list[int]], source: str
) -> dict[str, Path]:
    files = _locate(place, shapes, source)
    for path in dict.fromkeys(files.values()):
        with open_safetensors(path) as file:
            stored = set(file.keys())
            for name in (name for name in files if files[name] == path):
                if name not in stored:
                    raise _no_tensor(path, name)
                _check_tensor(path, name, file.get_slice(name), shapes[name])
    return files


def _is_stacked(template: str) -> bool:
    return "{expert}" not in template


def _expected_shapes(family: Family, model: Model, layer: int) -> dict[str, list[int]]:
    per_expert = {
        part: [2 * model.width // len(family.gate_up), model.hidden] for part in family.gate_up
    }
    per_expert[family.down] = [model.hidden, model.width]
    shapes = {family.router.format(layer=layer): [model.num_experts, model.hidden]}
    for template, shape in per_expert.items():
        if _is_stacked(template):
            shapes[template.format(layer=layer)] = [model.num_experts, *shape]
        else:
            for expert in range(model.num_experts):
                shapes[template.format(layer=layer, expert=expert)] = shape
    return shapes


def _locate(place: Folder | HubRepo, names: Iterable[str], source: str) -> dict[str, Path]:
    entry = place.find(_SINGLE, _INDEX)
    if entry is None:
        raise InputError(
            f"{source!r} has neither {_SINGLE} nor {_INDEX}; "
            "save its weights as safetensors, or pass its config.json to use seeded weights"
        )
    if entry.name == _SINGLE:
        return dict.fromkeys(names, entry)
    weight_map = read_json_object(entry).get("weight_map")
    files = {}
    for name in names:
        shard = weight_map.get(name) if isinstance(weight_map, dict) else None
        if not isinstance(shard, str):
            raise _no_tensor(entry, name)
        inside = not shard.startswith("/") and ".." not in PurePosixPath(shard).parts
        if not inside or (path := place.find(shard)) is None:
            raise InputError(
                f"{source!r} has no {shard!r}, which its index names; download the checkpoint again"
            )
        files[name] = path
    return files


def _check_tensor(path: Path, name: str, stored: Any, shape: list[int]) -> None:
    if stored.get_dtype() not in _FLOATS:
        raise InputError(
            f"{str(path)!r}: {name} is {stored.get_dtype()}, but must be one of "
            f"{', '.join(_FLOATS)}; use a checkpoint that is not quantised"
        )
    if stored.get_shape() != shape:
        raise InputError(
            f"{str(path)!r}: {name} has shape {stored.get_shape()}, but the config "
            f"implies {shape}; use the config.json that came with these weights"
        )


def _no_tensor(path: Path, name: str) -> InputError:
    return InputError(
        f"{str(path)!r} has no tensor {name}; use a whole checkpoint that matches its config.json"
    )
