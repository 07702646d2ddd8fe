"""Seeded tensors, and comparisons that do not go through the conversions under test."""

import importlib

import ml_dtypes
import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="the stand-in for torch_npu needs torch")
npu = importlib.import_module("moecomm._clients.npu.operators")
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
E4M3, E8M0, E2M1 = torch.float8_e4m3fn, 293, 296


def normal(*shape, dtype=BF16, seed=0):
    values = np.random.default_rng([seed, *shape]).normal(size=shape)
    return torch.from_numpy(values).to(dtype)


def integers(*shape, below=128, dtype=torch.int8):
    return torch.from_numpy(np.random.default_rng(shape).integers(-below, below, shape)).to(dtype)


def ones(*shape, dtype=FP32):
    return torch.ones(shape, dtype=dtype)


def array(tensor):
    name = str(tensor.dtype).removeprefix("torch.")
    data = tensor.detach().clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8)
    return data.numpy().view(getattr(ml_dtypes, name, name)).reshape(tensor.shape)


def assert_same(tensor, expected):
    expected = array(expected) if torch.is_tensor(expected) else expected
    actual = array(tensor)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
    assert tensor.is_contiguous()


def assert_unwritten(tensor):
    assert set(array(tensor).tobytes()) == {0xFF}


def assert_refused(operator, arguments, message):
    with pytest.raises(RuntimeError) as refusal:
        operator(**arguments)
    assert str(refusal.value).startswith(f"{operator.__name__}: ")
    assert message in str(refusal.value)


def nibbles(values):
    """int32 words of eight int4 along the last axis."""
    shifted = (values.long().unflatten(-1, (-1, 8)) & 15) << torch.arange(0, 32, 4)
    return shifted.sum(-1).int()
