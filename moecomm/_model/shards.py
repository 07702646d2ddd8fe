"""Finds, checks and reads named tensors in one safetensors file or in shards."""

import json
import math
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from moecomm._errors import InputError
from moecomm._io.reading import open_safetensors, read_json_object
from moecomm._model.sources import Folder, Header, HubRepo, read_headers

FLOATS = ("BF16", "F16", "F32", "F64")
FP8 = "F8_E4M3"

_SINGLE = "model.safetensors"
_INDEX_SUFFIX = ".index.json"
_INDEX = _SINGLE + _INDEX_SUFFIX
# msmodelslim names its files by its version and by the scheme.
_MSMODELSLIM = tuple(
    f"quant_model_{stem}{suffix}"
    for stem in ("weights", "weight_w8a8_dynamic", "weight_w8a8", "weight")
    for suffix in (".safetensors", f".safetensors{_INDEX_SUFFIX}", _INDEX_SUFFIX)
)
_ENTRIES = (_SINGLE, _INDEX, *_MSMODELSLIM)
_MOST_INDEX_MIB = 128  # that of the largest checkpoints has some tens


class Wanted(NamedTuple):
    """What a tensor must be. `why` tells the reason for its `dtypes`, in a message."""

    shape: list[int]
    dtypes: tuple[str, ...] = FLOATS
    why: str = "without scales"
    may_be_a_column: bool = False

    def has_shape(self, shape: list[int]) -> bool:
        return shape == self.shape or (self.may_be_a_column and shape == [*self.shape, 1])


def weight_files(folder: Path) -> list[Path]:
    """Every name that a checkpoint in `folder` reads its weights from, in any layer."""
    names = set(_ENTRIES)
    for index in (name for name in _ENTRIES if name.endswith(_INDEX_SUFFIX)):
        with suppress(InputError):  # there may be no index, and a damaged one is reported elsewhere
            names.update(map(str, _weight_map(folder / index).values()))
    return [folder / name for name in sorted(names)]


class Shards:
    """A checkpoint's table of contents. Making one downloads no weights."""

    def __init__(self, place: Folder | HubRepo, source: str) -> None:
        self._place, self._source = place, source
        if (entry := place.first(*_ENTRIES)) is None:
            raise InputError(
                f"{source!r} has neither {_SINGLE} nor {_INDEX}, and pickles are never loaded; "
                "save its weights as safetensors, or pass its config.json to use seeded weights"
            )
        self._entry = entry
        self._shards: dict[str, Any] = (
            _weight_map(self._fetch(entry))
            if entry.endswith(_INDEX_SUFFIX)
            else dict.fromkeys(place.headers(entry), entry)
        )

    @property
    def names(self) -> Collection[str]:
        return self._shards.keys()

    def header(self, name: str) -> Header:
        """This too downloads no weights."""
        [shard] = self._by_shard([name])
        if not _is_inside(shard):
            raise self._no_shard(shard)
        if (header := self._place.headers(shard).get(name)) is None:
            raise _no_tensor(f"{self._source.rstrip('/')}/{shard}", name)
        return header

    def checked(self, wanted: dict[str, Wanted]) -> dict[str, Path]:
        """Fetch and check tensors. Returns each one's file."""
        files = {}
        for shard, names in self._by_shard(wanted).items():
            path = self._fetch(shard)
            headers = read_headers(path)
            for name in names:
                if name not in headers:
                    raise _no_tensor(str(path), name)
                _check_tensor(path, name, headers[name], wanted[name])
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
        if not _is_inside(shard) or (path := self._place.find(shard)) is None:
            raise self._no_shard(shard)
        return path

    def _no_shard(self, shard: str) -> InputError:
        return InputError(
            f"{self._source!r} has no {shard!r:.120}, which its index names; "
            "download the checkpoint again"
        )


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
    weight_map = read_json_object(index, _MOST_INDEX_MIB).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise InputError(f"{str(index)!r} has no weight_map; download the checkpoint again")
    return weight_map


def _is_inside(shard: str) -> bool:
    return not shard.startswith("/") and ".." not in PurePosixPath(shard).parts


def _check_tensor(path: Path, name: str, stored: Header, wanted: Wanted) -> None:
    if stored.dtype not in wanted.dtypes:
        raise InputError(
            f"{str(path)!r}: {name} is {stored.dtype}, but {wanted.why} it must be "
            f"{' or '.join(wanted.dtypes)}; dequantise the checkpoint"
        )
    if not wanted.has_shape(stored.shape):
        raise InputError(
            f"{str(path)!r}: {name} has shape {stored.shape}, but the config "
            f"implies {wanted.shape}; use the config.json that came with these weights"
        )


def _no_tensor(where: str, name: str) -> InputError:
    return InputError(
        f"{where!r} has no tensor {name}; use a whole checkpoint that matches its config.json"
    )
