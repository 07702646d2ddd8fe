"""How the rows of A and their scales become the bytes that travel, and back."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import quant
from moecomm._arrays import Array, Bytes, row_bytes
from moecomm._fused.product import Operand
from moecomm._transport.wire import Rows, scales_of


class PackedRows:
    """A's codes, each row followed by its scales. A scalar scale is no row's, and stays behind.

    Attributes:
        data: [rows, bytes in a row].
        form: The same words for any two whose bytes mean the same.
    """

    def __init__(self, a: Operand, a_scale: ArrayLike | None) -> None:
        self._quantized = a if isinstance(a, quant.Quantized) else None
        self._scalar: Any = None
        if isinstance(a, quant.Quantized):
            parts = {"codes": a.codes, **scales_of(a)}
            words = [f"a Quantized in {a.format} {list(a.shape)}"]
            words += [f"blocks of {a.block}"] if a.block else []
        else:
            parts = {"a": np.asarray(a)}
            words = [_described(parts["a"])]
            if np.ndim(a_scale):  # type: ignore[arg-type]
                parts["a_scale"] = np.asarray(a_scale)
            elif a_scale is not None:
                self._scalar = np.array(a_scale) if isinstance(a_scale, np.ndarray) else a_scale
        words += [f"{name} {_described(part)}" for name, part in list(parts.items())[1:]]
        self.form = ", ".join(words)
        self.data: Bytes = np.concatenate([*map(row_bytes, parts.values())], axis=1)
        self._blanks = {name: part[:0].copy() for name, part in parts.items()}

    def unpack(self, data: Bytes) -> tuple[Rows, Any]:
        """`a` and `a_scale` for `quant_matmul`, from any rank's rows of this form."""
        parts: dict[str, Any] = {}
        for name, blank in self._blanks.items():
            width = row_bytes(blank).shape[1]
            # A copy, since a float32 that follows an odd number of bytes would be misaligned.
            part, data = data[:, :width].copy(), data[:, width:]
            parts[name] = part.view(blank.dtype).reshape(len(data), *blank.shape[1:])
        if self._quantized is None:
            return parts["a"], parts.get("a_scale", self._scalar)
        shape = len(data), self._quantized.shape[1]
        return dataclasses.replace(self._quantized, shape=shape, **parts), None


def _described(array: Array) -> str:
    return f"{array.dtype} {list(array.shape)}"
