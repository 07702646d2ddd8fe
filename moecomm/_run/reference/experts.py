"""One expert on some rows: bit for bit, and by the textbook in float32."""

from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Array, Floats
from moecomm._model.expert import Expert
from moecomm._run.reference.kernels import Kernels, Rows, blocks, swiglu_factors, take, values_of


@dataclass(frozen=True, eq=False)
class RealExpert:
    parts: Expert

    def bits(self, kernels: Kernels, rows: Rows) -> Array:
        """The result before any gate."""
        first, second = self.parts.biases or (None, None)
        projected = kernels.project(rows, self.parts.gate_up, first)
        activated = kernels.swiglu(projected, self.parts.swiglu)
        return kernels.project(kernels.quantize(activated), self.parts.down, second)

    def gated(self, results: Array, tokens: Rows) -> Array:
        """`tokens` are as they reached the expert, and not yet in its format."""
        if self.parts.gate is None:
            return results
        out = np.empty_like(results)
        for part in blocks(len(out)):
            out[part] = results[part].astype(np.float32) * self._gate(values_of(take(tokens, part)))
        return out

    def float32(self, x: Floats) -> Floats:
        first, second = self.parts.biases or (0, 0)
        gate, up = swiglu_factors(x @ values_of(self.parts.gate_up).T + first, self.parts.swiglu)
        y: Floats = (gate * up) @ values_of(self.parts.down).T + second
        return y if self.parts.gate is None else y * self._gate(x)

    def _gate(self, x: Floats) -> Floats:
        assert self.parts.gate is not None
        logits = np.sum(x.astype(np.float64) * self.parts.gate, axis=1)
        return np.asarray(1 / (1 + np.exp(-logits)), np.float32)[:, None]


@dataclass(frozen=True, eq=False)
class StandIn:
    gain: Floats

    def float32(self, x: Floats) -> Floats:
        return x * self.gain
