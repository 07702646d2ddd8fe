"""Everything that the stand-in for torch_npu exports."""

from moecomm._clients.npu.fused_matmul import npu_all_gather_base_mm, npu_mm_reduce_scatter_base
from moecomm._clients.npu.grouped_matmul import npu_grouped_matmul
from moecomm._clients.npu.moe.combine import (
    npu_moe_distribute_combine,
    npu_moe_distribute_combine_v2,
)
from moecomm._clients.npu.moe.dispatch import (
    npu_moe_distribute_dispatch,
    npu_moe_distribute_dispatch_v2,
)
from moecomm._clients.npu.packing import (
    npu_convert_weight_to_int4pack,
    npu_format_cast,
    npu_quantize,
    npu_trans_quant_param,
)
from moecomm._clients.npu.quant_matmul import npu_quant_matmul
from moecomm._clients.npu.quantizers import (
    npu_add_rms_norm_dynamic_mx_quant,
    npu_dynamic_mx_quant,
    npu_dynamic_quant,
    npu_dynamic_quant_asymmetric,
)
from moecomm._clients.npu.swiglu import npu_dequant_swiglu_quant, npu_swiglu

__all__ = [
    "npu_add_rms_norm_dynamic_mx_quant",
    "npu_all_gather_base_mm",
    "npu_convert_weight_to_int4pack",
    "npu_dequant_swiglu_quant",
    "npu_dynamic_mx_quant",
    "npu_dynamic_quant",
    "npu_dynamic_quant_asymmetric",
    "npu_format_cast",
    "npu_grouped_matmul",
    "npu_mm_reduce_scatter_base",
    "npu_moe_distribute_combine",
    "npu_moe_distribute_combine_v2",
    "npu_moe_distribute_dispatch",
    "npu_moe_distribute_dispatch_v2",
    "npu_quant_matmul",
    "npu_quantize",
    "npu_swiglu",
    "npu_trans_quant_param",
]
