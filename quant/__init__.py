"""A rank's arithmetic, as pure functions on NumPy arrays. The formulas are in docs/numerics.md."""

from quant._block_quant import block_quant
from quant._dynamic import dynamic_quant
from quant._matmul import grouped_matmul, pack_scale, quant_matmul
from quant._mx import mx_quant
from quant._norm import Normalized, add_rms_norm_mx_quant
from quant._norm_plan import NormPlan, plan_norm
from quant._nvfp4 import nvfp4_quant
from quant._platform import Platform
from quant._quantized import Quantized
from quant._swiglu import swiglu
from quant._tile_plan import MatmulPlan, plan_matmul

__all__ = [
    "MatmulPlan",
    "NormPlan",
    "Normalized",
    "Platform",
    "Quantized",
    "add_rms_norm_mx_quant",
    "block_quant",
    "dynamic_quant",
    "grouped_matmul",
    "mx_quant",
    "nvfp4_quant",
    "pack_scale",
    "plan_matmul",
    "plan_norm",
    "quant_matmul",
    "swiglu",
]
