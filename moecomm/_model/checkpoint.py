"""One layer's weights in a safetensors checkpoint, read an expert at a time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from moecomm._errors import InputError
from moecomm._model.layouts import SCALE_SUFFIX, Layout, is_stacked
from moecomm._model.model import Model
from moecomm._model.shards import Shards, read_tensor
from moecomm._model.sources import Folder, HubRepo

_NORM = "model.layers.{layer}.post_attention_layernorm.weight"


@dataclass(frozen=True, kw_only=True)
class CheckpointWeights:
    """Holds names and paths only, so it is cheap to send to every rank.

    Tensors come as stored, except that FP8 ones are multiplied by their scales, in float32.
    """

    model: Model
    layout: Layout
    layer: int
    block: tuple[int, int]  # the rows and columns that share an FP8 scale
    files: dict[str, Path]  # by tensor name
    place: Folder | HubRepo
    other_norm: str | None  # how the norm before the block differs from ours, if it does

    def router(self) -> NDArray[Any]:
        return self._read(self.layout.router)

    def router_bias(self) -> NDArray[Any]:
        if self.model.gating.bias and self.layout.bias:
            return self._read(self.layout.bias)
        return np.zeros(self.model.num_experts, np.float32)

    def norm(self) -> NDArray[Any]:
        """Found only when asked for, since few runs need it."""
        if self.other_norm:
            raise InputError(
                f"the norm of {self.model.name!r} is not one that moecomm computes "
                f"({self.other_norm}); give tokens from after it, and run without the norm"
            )
        name = _NORM.format(layer=self.layer)
        files = Shards(self.place, self.model.name).checked({name: [self.model.hidden]})
        return read_tensor(files[name], name)

    def expert(self, number: int) -> tuple[NDArray[Any], NDArray[Any]]:
        *gate_up, down = (self._read(part, int(number)) for part in self.layout.experts)
        return np.concatenate(gate_up), down

    def shared(self) -> tuple[NDArray[Any], NDArray[Any]] | None:
        if not self.model.shared_width:
            return None
        *gate_up, down = map(self._read, self.layout.shared)
        return np.concatenate(gate_up), down

    def _read(self, part: str, expert: int | None = None) -> NDArray[Any]:
        name = self.layout.name(self.layer, part, expert or 0)
        row = expert if is_stacked(part) else None
        stored = read_tensor(self.files[name], name, row)
        if (scale := name + SCALE_SUFFIX) not in self.files:
            return stored
        return _dequantized(stored, read_tensor(self.files[scale], scale, row), self.block)


def checked_files(
    shards: Shards, shapes: dict[str, list[int]], block: tuple[int, int]
) -> dict[str, Path]:
    """Fetch the files that hold these tensors and their FP8 scales, and check them."""
    fp8 = {name for name in shapes if name + SCALE_SUFFIX in shards.names and len(shapes[name]) > 1}
    scales = {}
    for name in sorted(fp8):
        *stack, rows, columns = shapes[name]
        scales[name + SCALE_SUFFIX] = [*stack, -(-rows // block[0]), -(-columns // block[1])]
    return shards.checked(shapes | scales, fp8=fp8)


def _dequantized(codes: NDArray[Any], scales: NDArray[Any], block: tuple[int, int]) -> NDArray[Any]:
    values = codes.astype(np.float32)
    by_column = scales.astype(np.float32)[:, np.arange(codes.shape[1]) // block[1]]
    for start, scale in zip(range(0, len(values), block[0]), by_column, strict=True):
        values[start : start + block[0]] *= scale
    return values
