"""What takes the experts' place when only the exchange is run."""

from collections.abc import Callable
from typing import Any

import numpy as np

import quant
from moecomm._arrays import Array, Floats, Ints
from moecomm._transport.wire import Rows, take_rows

_ROWS_AT_A_TIME = 64  # so that their float32 copy stays small


class StandIns:
    """Experts with no weights, for running the exchange alone. Each only scales its rows.

    `gains` gives an expert's factor: one number, or one for each column.
    """

    def __init__(self, experts: Ints, gains: Callable[[int], Floats], dtype: np.dtype[Any]) -> None:
        self._gains = np.array([gains(expert) for expert in experts.tolist()], np.float32)
        self._dtype = dtype

    def __call__(self, rows: Rows, counts: Ints, format: str) -> Array:
        out, slots = np.empty(rows.shape, self._dtype), np.repeat(np.arange(len(counts)), counts)
        for start in range(0, len(out), _ROWS_AT_A_TIME):
            part = slice(start, start + _ROWS_AT_A_TIME)
            some = take_rows(rows, part)
            wide = some.dequantize() if isinstance(some, quant.Quantized) else some.astype("f4")
            out[part] = wide * self._gains[slots[part]]
        return out


def stand_in_gain(expert: int) -> Floats:
    """From 0.5 to 1, and unlike the neighbours', so that a row sent to the wrong expert shows."""
    return np.array([0.5 + expert * 37 % 127 / 254], np.float32)
