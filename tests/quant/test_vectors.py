"""Expected values from outside code. vectors/README.md names the producers."""

import numpy as np
import pytest

from quant import add_rms_norm_mx_quant, mx_quant
from tests.quant.support import VECTORS, load_vectors


def each_file(pattern):
    paths = sorted(VECTORS.glob(pattern))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def options(name):
    return dict(zip(("format", "scale_alg", "rounding"), name.split("_")[-3:], strict=True))


def assert_bytes(q, codes, scale, label):
    np.testing.assert_array_equal(q.scale, scale, label, strict=True)
    np.testing.assert_array_equal(q.codes.view(np.uint8), codes, label, strict=True)


@each_file("mx_*.npz")
def test_mx_quant(path):
    data = load_vectors(path)
    names = [key.removesuffix("_y") for key in data if key.endswith("_y")]
    assert len(names) >= 5
    for name in names:
        x = data["_".join([*name.split("_")[:-3], "x"])]
        assert_bytes(mx_quant(x, **options(name)), data[f"{name}_y"], data[f"{name}_scale"], name)


@each_file("fused_*.npz")
def test_fused_norm(path):
    data = load_vectors(path)
    inputs = [data.get(name) for name in ("x1", "x2", "gamma", "beta")]
    got = add_rms_norm_mx_quant(*inputs, epsilon=data["epsilon"], **options(path.stem))
    assert_bytes(got.y, data["y"], data["mxscale"], path.stem)
    np.testing.assert_array_equal(got.x.view(np.uint16), data["x_out"].view(np.uint16), strict=True)
    np.testing.assert_array_max_ulp(got.rstd, data["rstd"], 2)
