"""One layer's weights in a safetensors checkpoint, read an expert at a time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from moecomm._arrays import Array
from moecomm._errors import InputError
from moecomm._model.expert import Matrix, dequantized
from moecomm._model.layouts import Layout, is_stacked
from moecomm._model.model import Model
from moecomm._model.shards import Shards, Wanted, read_tensor
from moecomm._model.sources import Folder, HubRepo
from moecomm._model.storage import MX_CODES, joined, read_matrix, reordered, wanted_tensors

_NORM = "post_attention_layernorm"


@dataclass(frozen=True, kw_only=True)
class CheckpointWeights:
    """Holds names and paths only, so it is cheap to send to every rank.

    Tensors come in their stored type, except that quantised ones are dequantised to float32.
    `stored_expert` and `stored_shared` leave those in int8 or MXFP4 as they are.
    """

    model: Model
    layout: Layout
    layer: int
    block: tuple[int, int]  # the rows and columns that share an FP8 scale
    files: dict[str, Path]  # by tensor name
    place: Folder | HubRepo
    other_norm: str | None  # how the norm before the block differs from ours, if it does

    def router(self) -> Array:
        return dequantized(self._read(self.layout.router))

    def router_bias(self) -> Array:
        if self.model.gating.bias and self.layout.bias:
            return dequantized(self._read(self.layout.bias))
        return np.zeros(self.model.num_ids, np.float32)

    def norm(self) -> Array:
        """Found only when asked for, since few runs need it."""
        shards = Shards(self.place, self.model.name)
        name, bias = (f"{self.layout.prefix(self.layer)}{_NORM}.{n}" for n in ("weight", "bias"))
        if other := self.other_norm or (bias in shards.names and "it has a bias"):
            raise InputError(
                f"the norm of {self.model.name!r} is not one that moecomm computes "
                f"({other}); give tokens from after it, and run without the norm"
            )
        return read_tensor(shards.checked({name: Wanted([self.model.hidden])})[name], name)

    def expert(self, number: int) -> tuple[Array, Array]:
        gate_up, down = self.stored_expert(number)
        return dequantized(gate_up), dequantized(down)

    def expert_biases(self, number: int) -> tuple[Array, Array]:
        gate_up, down = (self._read(part, int(number)) for part in self.layout.expert_biases)
        return dequantized(self._gate_first(gate_up)), dequantized(down)

    def shared(self) -> tuple[Array, Array] | None:
        stored = self.stored_shared()
        return stored and (dequantized(stored[0]), dequantized(stored[1]))

    def shared_gate(self) -> Array:
        assert self.layout.shared_gate
        return dequantized(self._read(self.layout.shared_gate)).ravel()

    def stored_expert(self, number: int) -> tuple[Matrix, Matrix]:
        *gate_up, down = (self._read(part, int(number)) for part in self.layout.experts)
        return self._gate_first(joined(gate_up)), down

    def stored_shared(self) -> tuple[Matrix, Matrix] | None:
        if not self.model.shared_width:
            return None
        *gate_up, down = map(self._read, self.layout.shared)
        return joined(gate_up), down

    def _gate_first(self, gate_up: Matrix) -> Matrix:
        if not self.layout.interleaved:
            return gate_up
        return reordered(gate_up, np.arange(gate_up.shape[0]).reshape(-1, 2).T.ravel())

    def _read(self, part: str, expert: int | None = None) -> Matrix:
        name = self.layout.name(self.layer, part, expert or 0)
        row = expert if is_stacked(part) else None
        matrix = read_matrix(
            name, self.files, lambda each: read_tensor(self.files[each], each, row), self.block
        )
        if part in self.layout.transposed and isinstance(matrix, np.ndarray):
            return np.ascontiguousarray(matrix.T)
        return matrix


def checked_files(
    shards: Shards, layout: Layout, model: Model, layer: int, block: tuple[int, int]
) -> dict[str, Path]:
    """Fetch the files that hold one layer's block, with its scales, and check them."""
    transposed = {layout.name(layer, part) for part in layout.transposed}
    wanted: dict[str, Wanted] = {}
    for name, shape in layout.shapes(model, layer).items():
        is_turned = name in transposed and name + MX_CODES not in shards.names
        stored = [*shape[:-2], shape[-1], shape[-2]] if is_turned else shape
        wanted |= wanted_tensors(name, stored, shards.names, block)
    return shards.checked(wanted)
