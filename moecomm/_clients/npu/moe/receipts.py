"""The two outputs of dispatch that only combine reads: where rows came from, and their counts.

The first holds a triple (source, token, k) for each received row. On the A2, and in the operators
without _v2, it instead holds the place of each of the rank's own pairs among those for one expert.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from moecomm._arrays import Ints, starts_of
from moecomm._clients.arguments import OperatorError, check_tensor
from moecomm._clients.calls.routed import SAME_IDS
from moecomm._clients.chips import A2, current_chip
from moecomm._clients.misuse import misuse, named_ranks, with_client_line
from moecomm._clients.npu.moe.layer import Layer
from moecomm._clients.npu.moe.limits import RANKS_A_SERVER
from moecomm._clients.tensors import as_array, partly_written

_WORDS_A_ROW = 128


class _Dispatch(NamedTuple):
    call: str
    settings: dict[str, object]
    origins: Ints


# What the tensors do not say about the dispatch that made them. It only serves to find misuse, so
# a copy, or a tensor that the client built, works without it.
_DISPATCH_OF = WeakIdKeyDictionary()


def _holds_triples(operation: str) -> bool:
    return operation.endswith("_v2") and current_chip() != A2


def index_output(operation: str, layer: Layer, origins: Ints) -> torch.Tensor:
    words = origins if _holds_triples(operation) else _places(layer)
    length = _WORDS_A_ROW * layer.capacity if operation.endswith("_v2") else layer.ids.size
    index = partly_written(words.astype(np.int32).ravel(), length)
    _DISPATCH_OF[index] = _Dispatch(with_client_line(operation), layer.settings, origins)
    return index


def counts_output(layer: Layer, cells: Ints, *, has_weights: bool) -> torch.Tensor:
    length, size = cells.size, layer.lane.size
    if has_weights and current_chip() == A2:  # room for the hierarchy's own tables
        pairs = layer.spec.max_tokens * size * layer.spec.top_k
        length += 2 * pairs * (size // RANKS_A_SERVER[A2])
    return partly_written(np.cumsum(cells, dtype=np.int32), length)


def _places(layer: Layer) -> Ints:
    """[tokens, top_k], with -1 for each pair that is not sent."""
    route, counts = layer.route, layer.route.counts.ravel()
    places = np.full(route.active.shape, -1)
    places.flat[route.pairs] = np.arange(len(route.pairs)) - np.repeat(starts_of(counts), counts)
    return places[:, : layer.spec.top_k]


class Receipt:
    """What a combine was told about the rows that it returns.

    Attributes:
        cells, origins: As `Routed.start_returning` takes them.
    """

    def __init__(
        self, operation: str, layer: Layer, index: torch.Tensor, counts: torch.Tensor
    ) -> None:
        self._call, self._layer = with_client_line(operation), layer
        self._name = "assist_info_for_combine" if operation.endswith("_v2") else "expand_idx"
        self.cells = _checked_cells(layer, counts)
        self.origins: Ints | None = None
        self._places: Ints | None = None
        if _holds_triples(operation):
            words = _first_words(self._name, index, _WORDS_A_ROW * layer.capacity)
            self.origins = self._checked_origins(words[: 3 * self.cells.sum()].reshape(-1, 3))
        else:
            self._places = _first_words(self._name, index, layer.ids.size).reshape(layer.ids.shape)
        self._dispatch: _Dispatch | None = _DISPATCH_OF.get(index)
        if self.origins is None and self._dispatch:
            self.origins = self._checked_origins(self._dispatch.origins)

    def require_same_settings(self) -> None:
        """For when the ranks are known to agree with each other."""
        if self._dispatch is None:
            return
        for name, value in self._layer.settings.items():
            if value != (before := self._dispatch.settings[name]):
                raise misuse(
                    f"mismatch: {named_ranks(self._layer.lane.members)} call {self._call} with "
                    f"{name} {value}, but it answers {self._dispatch.call} with {name} {before}\n"
                    "  fix: pass the same value to dispatch and combine"
                )

    def require_same_places(self) -> None:
        if self._places is None:
            return
        layer, asked = self._layer, _places(self._layer)
        if (wrong := np.argwhere((asked != self._places) & (asked >= 0))).size:
            token, k = wrong[0]
            raise misuse(
                f"mismatch: in {self._call}, rank {layer.lane.members[layer.lane.id]}'s ids make "
                f"token {token} its row {asked[token, k]} for expert {layer.ids[token, k]}, but "
                f"{self._name} has {self._places[token, k]} there\n  fix: {SAME_IDS}"
            )

    def _checked_origins(self, triples: Ints) -> Ints:
        slots, size = self.cells.shape
        sources = np.repeat(np.tile(np.arange(size), slots), self.cells.ravel())
        if not np.array_equal(triples[:, 0], sources):
            raise OperatorError(
                f"{self._name} and ep_send_counts describe different rows; "
                "pass the outputs of one dispatch, unchanged"
            )
        return triples[:, 1:]


def _checked_cells(layer: Layer, counts: torch.Tensor) -> Ints:
    length = layer.slots * layer.lane.size
    check_tensor(
        "ep_send_counts", counts, [torch.int32], ("N" if current_chip() == A2 else length,)
    )
    cells = np.diff(_first_words("ep_send_counts", counts, length), prepend=0)
    if cells.min() < 0 or cells.sum() > layer.capacity:
        raise OperatorError(
            f"ep_send_counts is not a running sum of at most {layer.capacity} rows; "
            "pass dispatch's ep_recv_counts, unchanged"
        )
    return cells.reshape(layer.slots, layer.lane.size)


def _first_words(name: str, tensor: torch.Tensor, count: int) -> Ints:
    check_tensor(name, tensor, [torch.int32])
    if tensor.numel() < count:
        raise OperatorError(
            f"{name} has {tensor.numel()} elements, but needs {count}; pass dispatch's output "
            "whole, and give both calls the same global_bs"
        )
    return as_array(tensor).ravel()[:count].astype(np.int64)
