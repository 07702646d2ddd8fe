"""Weights and tokens made from a seed, in pieces, so that a rank makes only its own."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from moecomm._arrays import Array, Floats
from moecomm._model.model import Model

_ROUTER, _EXPERT, TOKENS, RESIDUAL, _NORM, _BIAS, _SHARED = range(7)  # independent streams
_GAINS, ROUTING, _FIRST_PROBE = 7, 8, 9
_EXTRA = 1  # within an expert's streams, that of its biases or its gate
_TOKENS_PER_STREAM = 16


@dataclass(frozen=True)
class SeededWeights:
    """Random bfloat16 weights for a model, scaled to keep activations near 1.

    Each call makes its arrays anew, and the same `seed` gives the same values on every rank.
    """

    model: Model
    seed: int = 0

    def router(self) -> Array:
        """The router's matrix, [num_ids, hidden]."""
        return _matrix(self._stream(_ROUTER), self.model.num_ids, self.model.hidden)

    def router_bias(self) -> Array:
        """The router's bias, float32 [num_ids]."""
        # Small beside the gaps between the best scores, so that the load stays about even.
        # LongCat's scores are a softmax over hundreds of ids, so its gaps are narrower.
        ids = self.model.num_ids
        most = 0.005 if ids == self.model.num_experts else 0.1 / ids
        return self._stream(_BIAS).uniform(-most, most, ids).astype(np.float32)

    def norm(self) -> Array:
        """The gain of the RMS norm before the layer, [hidden]."""
        return self._stream(_NORM).uniform(0.5, 1.5, self.model.hidden).astype(ml_dtypes.bfloat16)

    def expert(self, number: int) -> tuple[Array, Array]:
        """Gate and up, [2 * width, hidden] with the gate first; and down, [hidden, width]."""
        return self._swiglu(self._stream(_EXPERT, number), self.model.width)

    def shared(self) -> tuple[Array, Array] | None:
        """The shared experts as one expert of `shared_width`, or None if there are none."""
        width = self.model.shared_width
        return self._swiglu(self._stream(_SHARED), width) if width else None

    def expert_biases(self, number: int) -> tuple[Array, Array]:
        """What an expert adds after each matmul, [2 * width] and [hidden]."""
        stream, model = self._stream(_EXPERT, number, _EXTRA), self.model
        first, second = (stream.uniform(-0.25, 0.25, n) for n in (2 * model.width, model.hidden))
        return first.astype(ml_dtypes.bfloat16), second.astype(ml_dtypes.bfloat16)

    def shared_gate(self) -> Array:
        """The vector that gates the shared experts, [hidden]."""
        return _matrix(self._stream(_SHARED, _EXTRA), 1, self.model.hidden).ravel()

    def _swiglu(self, stream: np.random.Generator, width: int) -> tuple[Array, Array]:
        hidden = self.model.hidden
        return _matrix(stream, 2 * width, hidden), _matrix(stream, hidden, width)

    def _stream(self, *name: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *name])


def seeded_tokens(seed: int, start: int, stop: int, hidden: int, stream: int = TOKENS) -> Floats:
    """Rows `start` to `stop` of an endless normal matrix, the same however it is split."""
    first, skipped = divmod(start, _TOKENS_PER_STREAM)
    blocks = [
        np.random.default_rng([seed, stream, block]).standard_normal(
            (_TOKENS_PER_STREAM, hidden), np.float32
        )
        for block in range(first, stop // _TOKENS_PER_STREAM + 1)
    ]
    return np.concatenate(blocks)[skipped : skipped + stop - start]


def probe_streams(number: int) -> range:
    """The streams of one probe's tokens, residual and weights."""
    return range(_FIRST_PROBE + 3 * number, _FIRST_PROBE + 3 * (number + 1))


def seeded_gains(seed: int, expert: int, hidden: int) -> Floats:
    """A factor from 0.5 to 1 for each column, so that no two experts scale a row alike."""
    return np.random.default_rng([seed, _GAINS, expert]).uniform(0.5, 1, hidden).astype(np.float32)


def _matrix(stream: np.random.Generator, outputs: int, inputs: int) -> Array:
    # Triangular, as the difference of two uniform bytes: several times faster to draw than normal.
    draws = stream.integers(0, 2**32, outputs * inputs // 2 + 1, np.uint32).astype("<u4")
    first, second = draws.view(np.uint8)[: 2 * outputs * inputs].reshape(2, outputs, inputs)
    matrix = np.subtract(first, second, dtype=np.float32)
    matrix *= np.float32((6 / inputs) ** 0.5 / 256)
    return matrix.astype(ml_dtypes.bfloat16)
