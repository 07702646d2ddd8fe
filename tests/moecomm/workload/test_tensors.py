import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from moecomm._model.model import Model
from moecomm._workload.tensors import check_output, read_input, write_output
from tests.moecomm.files_support import BF16, assert_survives_damage, refused

MODEL = Model(name="tiny", hidden=4, num_experts=300, top_k=2, width=6, layers=2)
X = np.arange(12, dtype=np.float32).reshape(3, 4)
IDS = np.array([[0, -1], [-1, -1], [299, 1]], np.int16)
WEIGHTS = np.array([[1, np.nan], [7, np.inf], [0.25, 0.75]])


@pytest.fixture(params=["in.safetensors", "in.npz"])
def path(request, tmp_path):
    return tmp_path / request.param


def save(path, **arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        save_file(arrays, path)
    return path


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32, np.float64])
def test_tokens_come_as_stored(path, dtype):
    batch = read_input(save(path, hidden_states=X.astype(dtype), output=X), MODEL)
    np.testing.assert_array_equal(batch.hidden_states, X.astype(dtype), strict=True)
    assert batch.topk_ids is batch.topk_weights is None


def test_routing_with_a_batch_axis_and_junk_weights_on_unused_slots(path):
    save(path, hidden_states=X[None], topk_ids=IDS[None], topk_weights=WEIGHTS)
    batch = read_input(path, MODEL)
    np.testing.assert_array_equal(batch.hidden_states, X, strict=True)
    np.testing.assert_array_equal(batch.topk_ids, IDS.astype(np.int64), strict=True)
    np.testing.assert_array_equal(batch.topk_weights, np.float32(WEIGHTS), strict=True)


def test_ids_alone_get_equal_weights(path):
    batch = read_input(save(path, hidden_states=X[:1], topk_ids=np.uint8([[255, 0]])), MODEL)
    assert (batch.topk_ids.tolist(), batch.topk_weights.tolist()) == ([[255, 0]], [[0.5, 0.5]])


def test_no_tokens(path):
    batch = read_input(save(path, hidden_states=X[:0], topk_ids=IDS[:0]), MODEL)
    assert (batch.hidden_states.shape, batch.topk_weights.shape) == ((0, 4), (0, 2))


@pytest.mark.parametrize("dtype", [">f4", BF16])
def test_byte_order_layout_compression_and_name_change_nothing(tmp_path, dtype):
    with (tmp_path / "tokens").open("wb") as file:
        np.savez_compressed(file, hidden_states=np.asfortranarray(X.astype(dtype)))
    states = read_input(tmp_path / "tokens", MODEL).hidden_states
    assert states.dtype.isnative and states.tolist() == X.tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"hidden_states": X[:, :3].copy()}, "shape [3, 3], but 'tiny' takes [tokens, 4]"),
        ({"hidden_states": X[0]}, "shape [4]"),
        ({"hidden_states": X.astype(np.uint16)}, "hidden_states is uint16"),
        ({"topk_weights": WEIGHTS}, "no topk_ids"),
        ({"topk_ids": IDS[:2]}, "topk_ids has shape [2, 2], but must be [3, 2]"),
        ({"topk_ids": IDS + 0.5}, "must be integers"),
        ({"topk_ids": IDS + 1}, "token 2 names expert 300"),
        ({"topk_ids": IDS - 1}, "token 0 names expert -2"),
        ({"topk_ids": IDS.astype(np.uint64)}, f"token 0 names expert {2**64 - 1}"),
        ({"topk_ids": abs(IDS)}, "token 1 names expert 1 twice"),
        ({"topk_ids": IDS, "topk_weights": WEIGHTS[:1]}, "topk_weights has shape [1, 2]"),
        ({"topk_ids": IDS, "topk_weights": WEIGHTS * 1e300}, "token 0 gives expert 0 the weight"),
    ],
)
def test_bad_arrays(path, arrays, message):
    with refused(message) as caught:
        read_input(save(path, **{"hidden_states": X} | arrays), MODEL)
    assert path.name in str(caught.value)


def test_missing_things(path):
    with refused("no such file"):
        read_input(path, MODEL)
    with refused("not a regular file"):
        read_input(path.parent, MODEL)
    with refused("no hidden_states (it holds 'x')"):
        read_input(save(path, x=X), MODEL)


def test_fp8_tokens_are_refused(tmp_path):
    path = save(tmp_path / "in.safetensors", hidden_states=X.astype(ml_dtypes.float8_e4m3fn))
    with refused("is F8_E4M3"):
        read_input(path, MODEL)


def test_pickles_are_never_loaded(tmp_path):
    path = save(tmp_path / "in.npz", hidden_states=X.astype(object))
    with refused("Object arrays cannot be loaded"):
        read_input(path, MODEL)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(X))
    with refused("PyTorch pickle"):
        read_input(path, MODEL)
    path.write_bytes(pickle.dumps({"hidden_states": X}))
    with refused("neither a .safetensors nor an .npz"):
        read_input(path, MODEL)


def test_damaged_input(path):
    save(path, hidden_states=X.astype(BF16), topk_ids=IDS, topk_weights=WEIGHTS)
    assert_survives_damage(path, lambda: read_input(path, MODEL), trials=400)


def test_safetensors_output_keeps_bfloat16(tmp_path):
    write_output(tmp_path / "out.safetensors", X.astype(BF16).T)
    with safe_open(tmp_path / "out.safetensors", "numpy") as file:
        np.testing.assert_array_equal(file.get_tensor("output"), X.astype(BF16).T, strict=True)
        assert file.metadata() == {"moecomm_format_version": "1"}


def test_npz_output_loads_as_numbers(tmp_path):
    write_output(tmp_path / "out.NPZ", X.astype(BF16))
    with np.load(tmp_path / "out.NPZ") as file:
        np.testing.assert_array_equal(file["output"], X, strict=True)
        assert (file.files, file.zip.comment) == (["output"], b"moecomm_format_version=1")


def test_unknown_output_type(tmp_path):
    with refused("end the name in .safetensors or .npz"):
        check_output(tmp_path / "out.npy")
