"""A rank's arithmetic, as pure functions on NumPy arrays. The formulas are in docs/numerics.md."""

from quant._dynamic import dynamic_quant
from quant._matmul import grouped_matmul
from quant._platform import Platform
from quant._quantized import Quantized
from quant._swiglu import swiglu

__all__ = ["Platform", "Quantized", "dynamic_quant", "grouped_matmul", "swiglu"]
