import tracemalloc

import numpy as np
import pytest

import quant
from tests.quant.support import SIXTEEN_BIT, normal

KERNELS = {
    "dynamic": quant.dynamic_quant,
    "dynamic fp8": lambda x: quant.dynamic_quant(x, format="e4m3"),
    "block": quant.block_quant,
    "block int8": lambda x: quant.block_quant(x, format="int8", block=8),
    "nvfp4": quant.nvfp4_quant,
    "mx": quant.mx_quant,
    "mx floor": lambda x: quant.mx_quant(x, format="e2m1", rounding="floor"),
    "norm": lambda x: quant.add_rms_norm_mx_quant(x, x, x[0]),
    "dequantize": lambda x: (q := quant.mx_quant(x), q.dequantize()),
}


@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
@pytest.mark.parametrize("name", KERNELS)
def test_temporaries_are_far_smaller_than_the_input(name, dtype):
    x = np.tile(normal(0, (1, 7168), dtype), (1024, 1))
    KERNELS[name](x[:1])  # builds the tables
    tracemalloc.start()
    try:
        _result = KERNELS[name](x)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - kept < 4 << 20


STRIDED_KERNELS = {
    "dynamic": lambda x: [quant.dynamic_quant(x).codes],
    "block": lambda x: [quant.block_quant(x).codes],
    "nvfp4": lambda x: [quant.nvfp4_quant(x).codes],
    "mx": lambda x: [quant.mx_quant(x).codes],
    "norm": lambda x: (n := quant.add_rms_norm_mx_quant(x, x, x[0, 0]), n.y.codes),
    "swiglu": lambda x: [quant.swiglu(x)],
}


@pytest.mark.parametrize("name", STRIDED_KERNELS)
def test_a_strided_input_is_not_copied_whole(name):
    x = normal(0, (4, 256, 7168), SIXTEEN_BIT[0])[:, :250]
    expected = STRIDED_KERNELS[name](x.copy())
    tracemalloc.start()
    try:
        result = STRIDED_KERNELS[name](x)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak - kept < x.nbytes / 3
    assert result[-1].tobytes() == expected[-1].tobytes()
