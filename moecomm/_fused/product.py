"""The arguments of one call of a fused matmul, checked before anything is sent."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import quant
from moecomm._arrays import Array
from moecomm._errors import InputError, require_flag

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
Operand = ArrayLike | quant.Quantized
_NOTHING = slice(0)


@dataclass(frozen=True, eq=False)
class Product:
    """A call of `quant.quant_matmul`, which is made a tile at a time."""

    a: Operand
    b: Operand
    a_scale: ArrayLike | None
    b_scale: ArrayLike | None
    bias: ArrayLike | None
    transpose_b: bool
    dtype: DTypeLike

    def tile(self, rows: slice | None, columns: slice | None) -> Array:
        return quant.quant_matmul(**vars(self), rows=rows, columns=columns)

    def checked_shape(self) -> tuple[int, int]:
        """M and N. An empty tile costs no arithmetic, and makes every check of the whole."""
        require_flag("transpose_b", self.transpose_b)
        try:
            height, width = len(self.tile(None, _NOTHING)), self.tile(_NOTHING, None).shape[1]
        except ValueError as error:
            raise InputError(" ".join(str(error).split())) from None
        # A rank with no tile would wait for no slice, and so could run ahead of the others.
        if not width:
            raise InputError("b has N = 0, but a fused matmul needs at least one column")
        return height, width
