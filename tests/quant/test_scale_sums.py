import numpy as np
import pytest

import quant
from tests.quant.support import normal


@pytest.mark.parametrize("bias", [np.int32([7, -(2**24), 1]), np.float32([0.1, 2, -3])])
def test_equals_the_slow_twin_and_the_matmul_that_scales_at_once(bias):
    x, weight = quant.dynamic_quant(normal(0, (4, 64))), quant.dynamic_quant(normal(1, (1, 3, 64)))
    sums = quant.grouped_matmul(x, weight, counts=[4], dtype=np.int32)
    out = quant.scale_sums(sums, channel_scale=weight.scale[0], token_scale=x.scale, bias=bias)
    early, late = (bias, 0 * bias) if bias.dtype == np.int32 else (0 * bias, bias)
    for m, n in np.ndindex(4, 3):
        total = np.float32(int(sums[m, n]) + int(early[n]))
        assert out[m, n] == total * weight.scale[0, n] * x.scale[m] + np.float32(late[n])
    at_once = quant.grouped_matmul(x, weight, counts=[4], bias=bias[None], dtype=np.float32)
    assert out.tobytes() == at_once.tobytes()


def test_refusals():
    with pytest.raises(ValueError, match="must have two axes"):
        quant.scale_sums(np.int32([1]))
    with pytest.raises(ValueError, match=r"token_scale has shape \(2,\), but must be \(1,\)"):
        quant.scale_sums(np.int32([[1, 2]]), token_scale=np.float32([1, 2]))
