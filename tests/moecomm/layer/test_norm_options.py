"""The norm's beta, scale rule and rounding."""

import numpy as np
import pytest

import moecomm
import quant
import ranks
from tests.moecomm.layer.support import MODEL, SMALL, WEIGHTS, batch, layer_of, spec_of

BETA = np.linspace(-1, 1, 70, dtype=np.float32)
CHOICES = [
    ("mxfp8", "e4m3", {"beta": BETA}),
    ("mxfp8", "e4m3", {"scale_alg": "cublas"}),
    ("mxfp8-e5m2", "e5m2", {"scale_alg": "cublas", "beta": BETA}),
    ("mxfp4", "e2m1", {"rounding": "floor"}),
    ("mxfp4-e1m2", "e1m2", {"rounding": "floor", "beta": 100 * BETA}),
    ("mxfp4", "e2m1", {"rounding": "round"}),
]


@pytest.mark.parametrize(("format", "element", "chosen"), CHOICES)
def test_the_layer_sends_the_codes_of_the_fused_norm(format, element, chosen):
    x, ids, factors = batch(0, 40)
    residual, gain = batch(1, 40)[0], WEIGHTS.norm().astype(np.float32)
    codes = quant.add_rms_norm_mx_quant(x, residual, gain, format=element, **chosen).y

    def output(rows, norm, **more):
        def program(rank):
            layer = layer_of(
                rank, spec_of(quant=format, max_tokens=40), norm=norm, exchange_only=True
            )
            return layer(rows, expert_ids=ids, weights=factors, **more).output.tobytes()

        return ranks.run(program, 1)

    expected = output(codes, False)
    assert output(x, moecomm.NormOptions(**chosen), residual=residual) == expected
    assert output(x, True, residual=residual) != expected


@pytest.mark.parametrize(("format", "element", "chosen"), CHOICES)
def test_a_run_verifies_them_and_a_float32_layer_has_the_beta_too(format, element, chosen):
    flags = {f"norm_{name}": value for name, value in chosen.items()}
    run = moecomm.run(**SMALL, **flags, quant=format, norm=True, routing="uniform", rounds=2)
    assert run.verified and run.norm_beta == ("beta" in chosen)
    assert run.norm_scale_alg == chosen.get("scale_alg", "ocp")
    assert run.norm_rounding == chosen.get("rounding", "rint")
    assert run.gross_error is None or run.norm_rounding == "floor"


def test_a_number_a_file_and_an_array_are_one_beta(tmp_path):
    np.save(tmp_path / "beta.npy", np.full(70, 0.25, ">f8"))
    runs = [
        moecomm.run(**SMALL, quant="mxfp8", norm=True, norm_beta=beta)
        for beta in (0.25, "0.25", [0.25] * 70, tmp_path / "beta.npy")
    ]
    assert len({run.output.tobytes() for run in runs}) == 1


def test_a_norm_that_drops_its_beta_fails_the_audit(monkeypatch):
    norm = quant.add_rms_norm_mx_quant
    monkeypatch.setattr(quant, "add_rms_norm_mx_quant", lambda *args, **kw: norm(*args[:3], **kw))
    assert "the norm gave" in moecomm.run(**SMALL, quant="mxfp8", norm=True, norm_beta=1).mismatch


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"norm_beta": BETA[:5]}, r"float32 \(5,\), but .* give one real number, or 70"),
        ({"norm_beta": "nan"}, "beta holds nan"),
        ({"norm_beta": 1e39}, r"beta holds 1e\+39, but it is added in float32"),
        ({"norm_beta": "0,1"}, "takes one number, such as 0.1, or a .npy file: cannot read '0,1'"),
        ({"norm_beta": 1j}, "beta is complex128"),
        ({"norm_beta": [[1], [1, 2]]}, "ragged"),
        ({"norm_beta": "missing.npy"}, "cannot read 'missing.npy'"),
        ({"norm_beta": __file__}, "is not a valid .npy file"),
        ({"norm_rounding": "floor"}, "rounding is 'floor', but must be 'rint' for e4m3"),
        ({"norm_scale_alg": "best"}, "scale_alg is 'best', but must be 'ocp' or 'cublas'"),
        ({"norm_beta": 1, "norm": False}, "--norm-beta is 1, but no norm runs: add --norm"),
    ],
)
def test_bad_options_are_refused(flags, message):
    with pytest.raises(moecomm.InputError, match=message):
        moecomm.run(**{"model": MODEL, "quant": "mxfp8", "norm": True, "backend": "sim"} | flags)
