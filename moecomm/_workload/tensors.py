"""A layer's input and output, as .safetensors or .npz files."""

import dataclasses
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from moecomm._arrays import block_sizes, locate
from moecomm._errors import InputError
from moecomm._io.atomic import check_writable, replacing
from moecomm._io.reading import PathLike, existing_file, open_safetensors, parsing
from moecomm._model.model import Model
from moecomm._transport.routing import first_bad_token

FORMAT_VERSION = "1"

_VERSION_KEY = "moecomm_format_version"
_INPUT_NAMES = ("hidden_states", "topk_ids", "topk_weights", "residual", "output")
_FLOATS = ("bfloat16", "float16", "float32", "float64")
_Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """Tokens [T, H] in their stored dtype, with both of ids and weights [T, K] or neither.

    If the file has them, `residual` is for the norm to add, and `output` is the expected result.
    """

    hidden_states: NDArray[Any]
    topk_ids: NDArray[np.int64] | None = None
    topk_weights: NDArray[np.float32] | None = None
    residual: NDArray[Any] | None = None
    output: NDArray[Any] | None = None

    def take(self, tokens: slice | NDArray[np.int64]) -> "Batch":
        parts = {name: part[tokens] for name, part in vars(self).items() if part is not None}
        return Batch(**parts)

    def narrowed(self, dtype: np.dtype[Any]) -> "Batch":
        """With the tokens and the residual in the layer's 16-bit type."""
        with np.errstate(over="ignore"):
            states = self.hidden_states.astype(dtype, copy=False)
            residual = None if self.residual is None else self.residual.astype(dtype, copy=False)
        return dataclasses.replace(self, hidden_states=states, residual=residual)


def read_input(path: PathLike, model: Model, *, ranks: int = 1) -> Batch:
    """Read and check a file of tokens. Ids that come without weights get 1 / top_k each.

    An error about a token also says which of `ranks` ranks would have held it.
    """
    where = repr(os.fspath(path))
    arrays = _read_arrays(existing_file(path))
    states = arrays["hidden_states"]
    _require_floats(where, "hidden_states", states)
    if states.ndim not in (2, 3) or states.shape[-1] != model.hidden:
        raise InputError(
            f"{where}: hidden_states has shape {list(states.shape)}, but {model.name!r} takes "
            f"[tokens, {model.hidden}]; reshape it, or pass the model that it came from"
        )
    tokens = states.reshape(-1, model.hidden)
    # An `output` of another shape is not this layer's, and nothing needs it.
    if "output" in arrays and arrays["output"].shape not in (states.shape, tokens.shape):
        del arrays["output"]
    companions: _Arrays = {name: arrays[name] for name in ("residual", "output") if name in arrays}
    for name, array in companions.items():
        _require_floats(where, name, array)
        if array.shape not in (states.shape, tokens.shape):
            raise InputError(
                f"{where}: {name} has shape {list(array.shape)}, but must have that of "
                f"hidden_states, {list(states.shape)}; correct it, or leave it out"
            )
        companions[name] = array.reshape(tokens.shape)
    batch = Batch(hidden_states=tokens, **companions)
    if "topk_ids" not in arrays:
        if "topk_weights" in arrays:
            raise InputError(f"{where} has topk_weights but no topk_ids; save both, or neither")
        return batch

    shape = (len(tokens), model.top_k)
    for name in ("topk_ids", "topk_weights"):
        if name in arrays and arrays[name].shape not in (shape, (*states.shape[:-1], model.top_k)):
            raise InputError(
                f"{where}: {name} has shape {list(arrays[name].shape)}, but must be {list(shape)}; "
                f"give each token the model's {model.top_k} choices, with id -1 for none"
            )
    ids = arrays["topk_ids"].reshape(shape)
    if ids.dtype.kind not in "iu":
        raise InputError(
            f"{where}: topk_ids is {ids.dtype}, but must be integers; save it as int64"
        )
    if bad := first_bad_token(ids, model.num_ids):
        rank, token = locate(bad[0], block_sizes(len(tokens), ranks))
        raise InputError(f"{where}: token {bad[0]} {bad[1]} (rank {rank}'s token {token})")
    ids = ids.astype(np.int64)
    weights = arrays.get("topk_weights", np.full(shape, 1 / model.top_k)).reshape(shape)
    weights = _checked_weights(where, weights, ids)
    return dataclasses.replace(batch, topk_ids=ids, topk_weights=weights)


def require_finite(path: PathLike, batch: Batch, dtype: np.dtype[Any], *, ranks: int) -> None:
    """Refuse a token that would make the output NaN. One that names no expert may hold anything."""
    narrow, tokens = batch.narrowed(dtype), len(batch.hidden_states)
    used = batch.topk_ids is None or (batch.topk_ids >= 0).any(axis=1, keepdims=True)
    for name in ("hidden_states", "residual"):
        if getattr(batch, name) is None:
            continue
        with np.errstate(invalid="ignore"):
            bad = np.argwhere(~np.isfinite(getattr(narrow, name)) & used)
        if len(bad):
            value = float(getattr(batch, name)[tuple(bad[0])])
            rank, token = locate(bad[0, 0], block_sizes(tokens, ranks))
            problem = f"is too large for {dtype}: scale it down, or use bfloat16"
            raise InputError(
                f"{os.fspath(path)!r}: token {bad[0, 0]} (rank {rank}'s token {token}) has "
                f"{str(value).replace('nan', 'NaN')} in {name}, which "
                f"{problem if np.isfinite(value) else 'must be finite: correct or remove it'}"
            )


def check_output(path: PathLike) -> None:
    """Raise InputError if `write_output` would, so that no work is wasted."""
    if Path(path).suffix.lower() not in (".safetensors", ".npz"):
        raise InputError(
            f"cannot write {os.fspath(path)!r}: unknown file type; "
            "end the name in .safetensors or .npz"
        )
    check_writable(path)


def write_output(path: PathLike, output: NDArray[Any]) -> None:
    write_tensors(path, {"output": output})


def write_tensors(path: PathLike, arrays: _Arrays) -> None:
    """Replace `path` whole. An .npz cannot name bfloat16, so there it is widened to float32."""
    check_output(path)
    # safetensors copies an array's memory as it lies, whatever the strides.
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with replacing(path) as temporary:
        if temporary.suffix.lower() == ".safetensors":
            temporary.write_bytes(safetensors.numpy.save(arrays, {_VERSION_KEY: FORMAT_VERSION}))
            return
        with zipfile.ZipFile(temporary, "w") as archive:
            archive.comment = f"{_VERSION_KEY}={FORMAT_VERSION}".encode()
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    is_bfloat16 = array.dtype == ml_dtypes.bfloat16
                    np.save(member, array.astype(np.float32) if is_bfloat16 else array)


def _read_arrays(path: Path) -> _Arrays:
    """Read the input arrays that a file has. Its first bytes tell its type, whatever its name."""
    with parsing(path, "input"), path.open("rb") as file:
        start = file.read(9)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with parsing(path, ".npz"), path.open("rb") as file, np.load(file) as archive:
            return {name: _native(archive[name]) for name in _input_names(path, archive.files)}
    if start[8:] == b"{" or path.suffix.lower() == ".safetensors":
        with open_safetensors(path) as tensors:
            return {
                name: _read_tensor(path, tensors, name)
                for name in _input_names(path, tensors.keys())
            }
    raise InputError(
        f"{str(path)!r} is neither a .safetensors nor an .npz file; "
        "save it with np.savez(path, hidden_states=...)"
    )


def _input_names(path: Path, stored: list[str]) -> list[str]:
    if any(name.endswith("data.pkl") for name in stored):
        raise InputError(
            f"{str(path)!r} is a PyTorch pickle, which could run code if loaded; "
            "save its tensors with safetensors.torch.save_file"
        )
    if "hidden_states" not in stored:
        found = ", ".join(f"{name!r:.60}" for name in stored[:4]) + (", ..." if stored[4:] else "")
        raise InputError(
            f"{str(path)!r} has no hidden_states (it holds {found or 'nothing'}); "
            "save the tokens under that name"
        )
    return [name for name in _INPUT_NAMES if name in stored]


def _read_tensor(path: Path, tensors: Any, name: str) -> NDArray[Any]:
    dtype = tensors.get_slice(name).get_dtype()
    if dtype.startswith(("F4", "F6_", "F8_")):
        raise InputError(f"{str(path)!r}: {name} is {dtype}, a quantised type; save it dequantised")
    return np.asarray(tensors.get_tensor(name))


def _native(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype == np.dtype("V2"):  # what np.savez makes of bfloat16
        array = array.view(ml_dtypes.bfloat16)
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _require_floats(where: str, name: str, array: NDArray[Any]) -> None:
    if array.dtype.name not in _FLOATS:
        raise InputError(
            f"{where}: {name} is {array.dtype}, but must be one of {', '.join(_FLOATS)}; convert it"
        )


def _checked_weights(
    where: str, weights: NDArray[Any], ids: NDArray[np.int64]
) -> NDArray[np.float32]:
    if weights.dtype.kind not in "iu":
        _require_floats(where, "topk_weights", weights)
    with np.errstate(all="ignore"):
        narrow = weights.astype(np.float32)
    if (unusable := ~np.isfinite(narrow) & (ids >= 0)).any():
        token, k = np.argwhere(unusable)[0]
        raise InputError(
            f"{where}: token {token} gives expert {ids[token, k]} the weight {narrow[token, k]}, "
            "but weights must be finite; correct it, or set that id to -1"
        )
    return narrow
