"""What only a Python caller can pass, get back or get wrong."""

import dataclasses
import functools
import json
import runpy
import sys
import types
import typing

import ml_dtypes
import numpy as np
import pytest

import moecomm
import ranks
from tests.marks import BACKENDS
from tests.moecomm.api.support import TINY, actions_of, call, untimed
from tests.moecomm.command import spawn
from tests.ranks.mpi_support import ROOT, under_mpiexec

PULL_FILE = ROOT / "examples" / "pull_protocol.py"
both_calls = pytest.mark.parametrize("name", ["run", "plan"])
both_backends = pytest.mark.parametrize("backend", BACKENDS)


@both_calls
def test_a_model_gives_what_its_config_gives(name, tiny_model):
    model = moecomm.load_model(str(tiny_model))
    from_model, from_path = (call(name, model=each).to_json() for each in (model, tiny_model))
    assert untimed(from_model) == untimed(from_path)


@both_calls
@pytest.mark.parametrize("convert", [np.array, list, functools.partial(np.array, dtype=np.int8)])
def test_routing_is_an_array(name, convert):
    ids = [[0, 1], [0, 5], [0, -1], [3, 1], [-1, -1]]
    result = call(name, routing=convert(ids), tokens=None)
    assert (result.tokens, result.expert_load.rows) == (5, [3, 2, 0, 1, 0, 1])
    assert result.rank_load.rows == [5, 2]


def test_an_array_of_every_layer_runs_as_its_file_does(tmp_path):
    ids = np.random.default_rng(0).random((8, 3, 6)).argsort()[..., :2]
    np.save(tmp_path / "ids.npy", ids)
    given, read = (call("run", routing=each, layer=1) for each in (ids, tmp_path / "ids.npy"))
    assert given.expert_load.rows == np.bincount(ids[:, 1].ravel(), minlength=6).tolist()
    assert given.output.tobytes() == read.output.tobytes()


@both_calls
def test_numpys_scalars_and_types_are_values_too(name):
    plain = {"ranks": 3, "tokens": 2, "seed": 1, "balance": True, "quant": "fp8"}
    scalars = {key: np.array(value)[()] for key, value in plain.items()}
    result = call(name, **scalars, dtype=np.float16, routing=np.float64(2))
    expected = call(name, **plain, dtype="float16", routing="skew:2")
    assert untimed(result.to_json()) == untimed(expected.to_json())


@both_backends
def test_a_protocol_is_a_class(backend):
    pull = runpy.run_path(str(PULL_FILE))["Pull"]
    result, named = (
        call("run", protocol=pull, backend=backend),
        call("run", protocol=f"{PULL_FILE}:Pull"),
    )
    assert (result.verified, result.protocol, result.backend) == (True, "Pull", backend)
    assert result.combine == named.combine
    assert call("plan", protocol=pull).protocol == "Pull"


@both_backends
@pytest.mark.parametrize("source", ["script", "notebook"])
def test_a_protocol_is_defined_in_main(tmp_path, backend, source):
    """A notebook's `__main__` has no file, and neither has that of `python -c`."""
    code = PULL_FILE.read_text() + (
        f"from moecomm import Gating, Model, SwiGlu\n"
        f"result = moecomm.run(model={TINY!r}, ranks=2, protocol=Pull, backend={backend!r})\n"
        "print(result.verified, result.protocol, result.backend)\n"
    )
    (tmp_path / "script.py").write_text(code)
    done = spawn(
        sys.executable, *(["script.py"] if source == "script" else ["-c", code]), cwd=tmp_path
    )
    assert (done.out, done.err) == (f"True Pull {backend}\n", "")


def test_a_faulty_protocol_raises_and_a_wrong_one_is_not_verified(tmp_path):
    pull = runpy.run_path(str(PULL_FILE))["Pull"]

    class Silent(pull):
        def send_combine(self, y, incoming):
            pass

    class Doubling(pull):
        def send_combine(self, y, incoming):
            super().send_combine(y + y, incoming)

    with pytest.raises(ranks.ProtocolError, match="deadlock"):
        call("run", protocol=Silent)
    result = call("run", protocol=Doubling, output=tmp_path / "output.npz")
    assert not result.verified and result.mismatch
    assert list(tmp_path.iterdir()) == []


def test_no_rank_starts_if_the_input_is_bad(tmp_path):
    started = []

    class Watched(runpy.run_path(str(PULL_FILE))["Pull"]):
        def __init__(self, rank, spec, name):
            started.append(rank.id)
            super().__init__(rank, spec, name)

    late = {"output": tmp_path / "x.txt"}, {"report": tmp_path}, {"norm": True}, {"progress": abs}
    for keywords in late:
        with pytest.raises(moecomm.InputError):
            call("run", protocol=Watched, **keywords)
    assert started == []
    call("run", protocol=Watched)
    assert set(started) == {0, 1}


@both_backends
def test_the_calls_print_nothing(capfd, tmp_path, backend):
    noted = {"balance": True, "routing": "skew:2.9", "report": tmp_path / "report.html"}
    assert call("run", backend=backend, trace=tmp_path / "trace.json", **noted).notes
    assert call("plan", csv=tmp_path / "plan.csv", **noted).notes
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("name", "count"), [("run", 1 + TINY.num_experts), ("plan", 1)])
def test_progress_is_called_as_documented(name, count):
    calls = []
    call(name, progress=lambda: calls.append(None))
    assert len(calls) == count


@both_calls
def test_progress_can_stop_a_call(name, tmp_path):
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        call(name, progress=stop, report=tmp_path / "report.html")
    assert list(tmp_path.iterdir()) == []


LAUNCHED = """
import json, pathlib, sys
import moecomm, ranks

model, folder = sys.argv[1], pathlib.Path(sys.argv[2])
seen = []
for keywords in {"ranks": 2}, {"routing": "missing.npy"}:
    try:
        moecomm.run(model=model, **keywords)
    except moecomm.InputError as error:
        seen.append(str(error))
for quant in "none", "fp8":
    result = moecomm.run(model=model, tokens=4, quant=quant, report=folder / "report.html")
    seen.append([result.to_json(), result.output.tobytes().hex()])
seen.append(moecomm.plan(model=model).to_json())
(folder / f"{ranks.launcher().rank}.json").write_text(json.dumps(seen))
"""


@pytest.mark.mpi
def test_under_a_launcher_every_process_gets_the_same(tmp_path, tiny_model):
    job = under_mpiexec(3, "-c", LAUNCHED, tiny_model, tmp_path)
    assert (job.returncode, job.stdout, job.stderr) == (0, "", "")
    first, *others = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(3))
    assert others == [first, first]
    wrong_size, no_file, *runs, plan = first
    assert "the launcher started 3 ranks" in wrong_size and "'missing.npy'" in no_file
    for quant, (result, output) in zip(("none", "fp8"), runs, strict=True):
        alone = call("run", model=tiny_model, ranks=3, quant=quant)
        assert (result["verified"], result["backend"]) == (True, "mpi")
        assert output == alone.output.tobytes().hex()
    assert plan == moecomm.plan(model=tiny_model).to_json()
    assert (tmp_path / "report.html").exists()


def assert_typed(value, annotation, as_json):
    """`value` is of the type that was declared for it, and its attributes are the JSON's keys."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        [kind] = set(arguments) - {types.NoneType}
        assert_typed(value, types.NoneType if value is None else kind, as_json)
    elif origin is typing.Literal:
        assert value == as_json and value in arguments
    elif origin in (list, tuple):
        assert isinstance(value, origin)
        for item, plain in zip(value, as_json, strict=True):
            assert_typed(item, arguments[0], plain)
    elif isinstance(as_json, dict):
        assert isinstance(value, origin or annotation)
        declared = typing.get_type_hints(annotation) if dataclasses.is_dataclass(value) else None
        for key, plain in as_json.items():
            assert_typed(getattr(value, key), declared[key] if declared else arguments[0], plain)
    else:
        assert isinstance(value, annotation) and type(as_json) is annotation and value == as_json


@pytest.mark.parametrize(("name", "kind"), [("run", moecomm.RunResult), ("plan", moecomm.Plan)])
@pytest.mark.parametrize("keywords", [{"ranks": 1, "tokens": 0}, {"spare": 2, "ranks_per_node": 1}])
def test_every_json_key_is_a_typed_attribute(name, kind, keywords):
    result = call(name, **keywords)
    assert_typed(result, kind, result.to_json())


@both_calls
def test_changing_the_json_leaves_the_result_alone(name):
    result = call(name)
    before = json.dumps(result.to_json())
    result.to_json()["dispatch"]["matrix"][0].clear()
    result.to_json()["notes"].append("mine")
    assert json.dumps(result.to_json()) == before


def test_the_output_is_what_the_file_holds(tmp_path):
    result = call("run", ranks=3, output=tmp_path / "output.npz")
    assert (result.output.shape, result.output.dtype) == ((12, 64), ml_dtypes.bfloat16)
    assert np.array_equal(np.load(tmp_path / "output.npz")["output"], result.output.astype("f4"))


@pytest.mark.parametrize(
    ("name", "keyword"),
    [("run", "rank"), ("run", "json"), ("run", "topology"), ("plan", "backend"), ("plan", "n")],
)
def test_an_unknown_keyword_is_a_type_error(name, keyword):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{keyword}'"):
        call(name, **{keyword: 2})


@both_calls
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"ranks": "4"}, "ranks is '4', but it must be a whole number"),
        ({"ranks": True}, "ranks is True, but it must be a whole number"),
        ({"tokens": 1.5}, "tokens is 1.5, but it must be a whole number"),
        ({"ranks": [2, 4]}, "ranks is [2, 4], but a call takes one value: make a call for each"),
        ({"quant": ("fp8", "int8")}, "quant is ('fp8', 'int8'), but a call takes one value"),
        ({"protocol": ["flags"]}, "protocol is ['flags'], but a call takes one value"),
        ({"protocol": dict}, "protocol is <class 'dict'>, which is not known"),
        ({"quant": None}, "quant is None, which is not known: use one of none,"),
        ({"dtype": None}, "dtype is None, but tokens are 16-bit"),
        ({"balance": "no"}, "balance is 'no', but it must be True or False"),
        ({"model": {"hidden": 64}}, "but it must be a name, a path or a moecomm.Model"),
        ({"routing": None}, "routing is None, but it must be a name, a skew, a path or an array"),
        ({"routing": True}, "routing is True, but it must be a name, a skew, a path or an array"),
        ({"routing": [[0, 1], [2]]}, "routing is ragged"),
        ({"routing": [[0, 6]]}, "names expert 6, but the experts are 0 to 5"),
        ({"routing": np.ma.masked_equal([[0, 1]], 1)}, "pass routing.filled(-1)"),
        ({"placement": [[0, 1, 2], [3, 4, 5]]}, "5]], but it must be a path"),
        ({"report": True}, "report is True, but it must be a path"),
        ({"report": "a\0b"}, r"report is 'a\x00b', but it must be a path"),
        ({"progress": True}, "progress is True, but it must be a function of no arguments"),
        ({"progress": lambda done: None}, "but it must be a function of no arguments"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_a_wrong_type_gets_a_clear_error(name, keywords, message):
    with pytest.raises(moecomm.InputError) as raised:
        call(name, **keywords)
    assert message in str(raised.value)


@both_calls
@pytest.mark.parametrize("value", [object(), np.zeros((30, 30)), {"a": 1}, b"bytes", 1j], ids=type)
def test_every_keyword_refuses_a_foreign_value_in_one_line(name, value):
    for keyword in [*actions_of(name), "progress"]:
        with pytest.raises(moecomm.InputError) as raised:
            call(name, **{keyword: value})
        [line] = str(raised.value).splitlines()
        assert keyword in line.replace("-", "_") and len(line) < 250


def test_a_plan_needs_a_topology():
    with pytest.raises(moecomm.InputError, match=r"--topology is None, but .* h800-cx7"):
        call("plan", topology=None)


@both_calls
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"hidden": 0}, "hidden is 0, but it must be a whole number, at least 1"),
        ({"hidden": 131_073}, "hidden is 131,073, but the limit is 131,072"),
        ({"num_experts": 65_537}, "num_experts is 65,537, but the limit is 65,536"),
        ({"num_experts": 2_000, "top_k": 1_025}, "top_k is 1,025, but the limit is 1,024"),
        ({"width": 1_048_577}, "width is 1,048,577, but the limit is 1,048,576"),
        ({"shared_width": 1_048_577}, "shared_width is 1,048,577, but the limit is 1,048,576"),
        ({"layers": 4_097}, "layers is 4,097, but the limit is 4,096"),
        ({"num_experts": 1_025, "hidden": 131_072}, "router has 134,348,800 weights, but"),
        ({"top_k": 7}, "top_k is 7, but a token cannot name more than the 6 experts"),
        ({"moe_layers": (3,)}, "moe_layers has 3, but its layers are 0 to 2"),
        ({"name": 3}, "name is 3, but it must be a string"),
        ({"norm_epsilon": "1e-6"}, "norm_epsilon is '1e-6', but it must be a number"),
        ({"notes": ["mine"]}, "notes is ['mine'], but it must be a tuple of strings"),
        ({"gating": "sigmoid"}, "gating is 'sigmoid', but it must be a moecomm.Gating"),
        ({"gating": moecomm.Gating(scoring="tanh")}, "scoring is 'tanh', which is not known"),
        ({"gating": moecomm.Gating(groups=4)}, "takes 1 of 4 groups, but they must divide"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_an_unsound_model_is_refused(name, fields, message):
    with pytest.raises(moecomm.InputError) as raised:
        call(name, model=dataclasses.replace(TINY, **fields))
    assert message in str(raised.value)


def test_a_model_at_the_limits_is_planned():
    model = dataclasses.replace(TINY, hidden=131_072, num_experts=1_024, layers=4_096)
    assert call("plan", model=model, quant="none").dispatch_row_bytes == 262_144
