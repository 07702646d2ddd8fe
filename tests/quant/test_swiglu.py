import math

import numpy as np
import pytest

from quant import swiglu
from tests.quant.support import BF16, SIXTEEN_BIT, assert_same_bits, every_value, normal

f32 = np.float32


def test_the_left_half_is_the_gate():
    out = swiglu(f32([[math.log(3), 0, 4, 5]]))  # sigmoid(log 3) = 3/4
    np.testing.assert_allclose(out, [[3 * math.log(3), 0]], rtol=2e-7)


@pytest.mark.parametrize("dtype", SIXTEEN_BIT)
@pytest.mark.parametrize("exp_error", [0, -(2**-51), 2**-51])
def test_every_gate_matches_the_twin_whatever_the_last_bits_of_exp(dtype, exp_error):
    gate, up = every_value(dtype), normal(0, 1 << 16, dtype)
    with np.errstate(all="ignore"):
        wide = gate.astype(f32)
        decay = f32([math.exp(min(-u, 700)) * (1 + exp_error) for u in wide.tolist()])
        expected = ((wide / (f32(1) + decay)) * up.astype(f32)).astype(dtype)
    assert_same_bits(swiglu(np.stack([gate, up]).T), expected[:, None])


def test_no_rows():
    assert swiglu(np.zeros((0, 6), BF16)).shape == (0, 3)


def test_an_odd_width_is_refused():
    with pytest.raises(ValueError, match=r"\(2, 3\), but its last axis must be even"):
        swiglu(np.zeros((2, 3), BF16))
