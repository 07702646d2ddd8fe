"""The matmuls on one core. The formulas are in docs/matmul.md."""

from quant._matmul.dense import quant_matmul
from quant._matmul.grouped import grouped_matmul
from quant._matmul.scales import pack_scale

__all__ = ["grouped_matmul", "pack_scale", "quant_matmul"]
