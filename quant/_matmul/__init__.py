"""The matmuls on one core. The formulas are in docs/matmul.md."""

from quant._matmul.a8w4 import a8w4_matmul
from quant._matmul.dense import quant_matmul
from quant._matmul.grouped import grouped_matmul
from quant._matmul.scales import pack_scale
from quant._matmul.sums import scale_sums

__all__ = ["a8w4_matmul", "grouped_matmul", "pack_scale", "quant_matmul", "scale_sums"]
