"""Finds, checks and reads named tensors in one safetensors file or in shards."""

import json
import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from moecomm._errors import InputError
from moecomm._io.reading import open_safetensors, read_json_object
from moecomm._model.sources import Folder, HubRepo

FLOATS = ("BF16", "F16", "F32", "F64")
FP8 = "F8_E4M3"

_SINGLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"


def weight_files(folder: Path) -> list[Path]:
    """Every name that a checkpoint in `folder` reads its weights from, in any layer."""
    names = {_SINGLE, _INDEX}
    with suppress(InputError):  # there may be no index, and a damaged one is reported elsewhere
        names.update(map(str, _weight_map(folder / _INDEX).values()))
    return [folder / name for name in sorted(names)]


class Shards:
    """A checkpoint's table of contents. Making one downloads no weights."""

    def __init__(self, place: Folder | HubRepo, source: str) -> None:
        self._place, self._source = place, source
        self._entry = place.first(_SINGLE, _INDEX)
        self._shards: dict[str, Any]
        if self._entry == _SINGLE:
            self._shards = dict.fromkeys(place.tensor_names(_SINGLE), _SINGLE)
        elif self._entry == _INDEX:
            self._shards = _weight_map(self._fetch(_INDEX))
        else:
            raise InputError(
                f"{source!r} has neither {_SINGLE} nor {_INDEX}, and pickles are never loaded; "
                "save its weights as safetensors, or pass its config.json to use seeded weights"
            )

    @property
    def names(self) -> Collection[str]:
        return self._shards.keys()

    def checked(
        self, shapes: dict[str, list[int]], *, fp8: Collection[str] = ()
    ) -> dict[str, Path]:
        """Fetch and check tensors, of which `fp8` have scales. Returns each one's file."""
        files = {}
        for shard, names in self._by_shard(shapes).items():
            path = self._fetch(shard)
            with open_safetensors(path) as file:
                stored = set(file.keys())
                for name in names:
                    if name not in stored:
                        raise _no_tensor(str(path), name)
                    _check_tensor(path, name, file.get_slice(name), shapes[name], name in fp8)
                    files[name] = path
        return files

    def _by_shard(self, names: Iterable[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in names:
            if not isinstance(shard := self._shards.get(name), str):
                raise _no_tensor(f"{self._source.rstrip('/')}/{self._entry}", name)
            groups.setdefault(shard, []).append(name)
        return groups

    def _fetch(self, shard: str) -> Path:
        inside = not shard.startswith("/") and ".." not in PurePosixPath(shard).parts
        if not inside or (path := self._place.find(shard)) is None:
            raise InputError(
                f"{self._source!r} has no {shard!r:.120}, which its index names; "
                "download the checkpoint again"
            )
        return path


def read_tensor(path: Path, name: str, row: int | None = None) -> NDArray[Any]:
    """A tensor as stored, or one entry of its first axis."""
    with open_safetensors(path) as file:
        stored = file.get_slice(name)
        if stored.get_dtype() == FP8:
            return _read_fp8(path, name, stored.get_shape(), row)
        return np.asarray(file.get_tensor(name) if row is None else stored[row])


def _read_fp8(path: Path, name: str, shape: list[int], row: int | None) -> NDArray[Any]:
    """safetensors has checked the header, but gives NumPy no FP8."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        shape = shape if row is None else shape[1:]
        start = header[name]["data_offsets"][0] + (row or 0) * math.prod(shape)
        codes = np.fromfile(file, np.uint8, math.prod(shape), offset=start)
    return np.asarray(codes.view(ml_dtypes.float8_e4m3fn).reshape(shape))


def _weight_map(index: Path) -> dict[str, Any]:
    weight_map = read_json_object(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise InputError(f"{str(index)!r} has no weight_map; download the checkpoint again")
    return weight_map


def _check_tensor(path: Path, name: str, stored: Any, shape: list[int], scaled: bool) -> None:
    allowed = (FP8,) if scaled else FLOATS
    if stored.get_dtype() not in allowed:
        raise InputError(
            f"{str(path)!r}: {name} is {stored.get_dtype()}, but with{'' if scaled else 'out'} "
            f"block scales it must be {' or '.join(allowed)}; dequantise the checkpoint"
        )
    if stored.get_shape() != shape:
        raise InputError(
            f"{str(path)!r}: {name} has shape {stored.get_shape()}, but the config "
            f"implies {shape}; use the config.json that came with these weights"
        )


def _no_tensor(where: str, name: str) -> InputError:
    return InputError(
        f"{where!r} has no tensor {name}; use a whole checkpoint that matches its config.json"
    )
