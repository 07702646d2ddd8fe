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


GPT_OSS = {"limit": 7, "alpha": 1.702, "bias": 1}


@np.errstate(all="ignore")
def slow_swiglu(gate, up, limit=None, alpha=1, bias=0):
    """One element. NaN fails every comparison, and so passes the clamps."""
    if limit is not None:
        gate = f32(limit) if gate > f32(limit) else gate
        up = np.copysign(f32(limit), up) if abs(up) > f32(limit) else up
    decay = f32(math.exp(min(-float(f32(alpha) * gate), 700)))
    return (gate / (f32(1) + decay)) * (up + f32(bias) if bias else up)


def assert_matches_twin(gate, up, interleaved, **options):
    with np.errstate(all="ignore"):
        pairs = zip(gate.astype(f32).flat, up.astype(f32).flat, strict=True)
        expected = f32([slow_swiglu(*pair, **options) for pair in pairs]).astype(gate.dtype)
    x = np.stack([gate, up], axis=-1 if interleaved else -2).reshape(*gate.shape[:-1], -1)
    before = x.tobytes()
    assert_same_bits(swiglu(x, interleaved=interleaved, **options), expected.reshape(gate.shape))
    assert x.tobytes() == before


def test_the_gate_is_clamped_from_above_and_up_from_both_sides():
    x = f32([9, 9, 9, -9, -8, 1, np.inf, -np.inf, np.nan, 0, 0, np.nan])
    out = swiglu(x, limit=2, alpha=0, bias=1, interleaved=True)  # the sigmoid is 1/2
    assert_same_bits(out, f32([3, -1, -8, -1, np.nan, np.nan]))


@pytest.mark.parametrize(("dtype", "interleaved"), [(BF16, True), (np.float16, False)])
def test_every_bit_pattern_matches_the_clamped_twin(dtype, interleaved):
    gate = every_value(dtype).reshape(-1, 64)
    up = np.random.default_rng(0).permutation(gate.ravel()).reshape(gate.shape)
    assert_matches_twin(gate, up, interleaved, **GPT_OSS)


@pytest.mark.parametrize("seed", range(24))
def test_any_options_match_the_twin(seed):
    rng = np.random.default_rng(seed)
    options = {"limit": rng.uniform(0.1, 9), "alpha": rng.uniform(-2, 2), "bias": rng.normal()}
    options = {name: value for name, value in options.items() if rng.random() < 0.6}
    shape = rng.integers(1, 9, rng.integers(1, 4))
    gate, up = rng.normal(0, 6, (2, *shape)).astype([*SIXTEEN_BIT, f32][seed % 3])
    up.flat[0] = -0.0
    assert_matches_twin(gate, up, bool(seed % 2), **options)


def test_the_clamped_gate_is_that_of_gpt_oss_in_transformers():
    torch = pytest.importorskip("torch")
    model = pytest.importorskip("transformers.models.gpt_oss.modeling_gpt_oss")
    experts = model.GptOssExperts(
        model.GptOssConfig(hidden_size=4, intermediate_size=4, num_local_experts=1)
    )
    x = 6 * normal(0, (50, 64), f32)
    expected = experts._apply_gate(torch.tensor(x)).numpy()
    np.testing.assert_allclose(swiglu(x, interleaved=True, **GPT_OSS), expected, rtol=1e-6)


@pytest.mark.parametrize(("shape", "result"), [((0, 6), (0, 3)), ((2, 0), (2, 0))])
def test_empty_input_to_the_clamped_gate(shape, result):
    assert swiglu(np.zeros(shape, BF16), interleaved=True, **GPT_OSS).shape == result


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "limit is 0, but must be above 0; for no clamp, pass None"),
        ({"limit": -7.0}, "limit is -7.0, but must be above 0"),
        ({"limit": True}, "limit is True, but must be one number"),
        ({"limit": np.nan}, "limit is nan, but must be one number that is finite"),
        ({"alpha": 1e39}, r"alpha is 1e\+39, but .* finite as a float32"),
        ({"alpha": "1.7"}, "alpha is '1.7'"),
        ({"bias": np.ones(2)}, "bias is array.*, but must be one number"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        swiglu(np.zeros((2, 4), BF16), **options)
