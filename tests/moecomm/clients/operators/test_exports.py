import sys

import pytest

from tests.moecomm.clients.support import EXEC, needs_torch, run_command

CLIENT = """
import torch, torch_npu

x = torch_npu.npu_format_cast(torch.ones(1, 64, dtype=torch.bfloat16).npu(), 29)
codes, scale = torch_npu.npu_dynamic_mx_quant(x, dst_type=torch_npu.float4_e2m1fn_x2)
print(torch_npu.npu_quant_matmul(
    codes, codes.repeat(2, 1).T, scale.repeat(2, 1, 1).transpose(0, 1), pertoken_scale=scale,
    x1_dtype=torch_npu.float4_e2m1fn_x2, x2_dtype=torch_npu.float4_e2m1fn_x2,
    scale_dtype=torch_npu.float8_e8m0fnu, pertoken_scale_dtype=torch_npu.float8_e8m0fnu,
    output_dtype=torch.float32,
).tolist())
"""


@needs_torch
@pytest.mark.slow
def test_a_client_finds_the_operators_and_type_codes_in_torch_npu():
    done = run_command(*EXEC, "--chip", "Ascend950", sys.executable, "-c", CLIENT)
    assert done.out == "[[64.0, 64.0]]\n", done.err
