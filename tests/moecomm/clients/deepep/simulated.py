"""Buffers on the simulator, and seeded inputs for them."""

import ml_dtypes
import numpy as np
import pytest

import ranks
from moecomm._clients.calls.lanes import Post
from moecomm._clients.misuse import MisuseError

torch = pytest.importorskip("torch", reason="needs the torch extra")

from moecomm._clients.deepep.buffer import Buffer  # noqa: E402
from moecomm._clients.deepep.config import Config  # noqa: E402
from moecomm._clients.tensors import as_array, as_tensor  # noqa: E402

__all__ = ["Buffer", "Config", "as_array", "torch"]  # which the tests take from here, past the skip

HIDDEN = 2048  # the least that low-latency mode takes
BOTH_MODES = {"num_nvl_bytes": 1 << 28, "num_rdma_bytes": 1 << 26, "low_latency_mode": True}


class Group:
    def __init__(self, rank):
        self._post, self._size = Post(rank), rank.size

    def lane(self, user):
        return self._post.lane("group 1", range(self._size), user)


def on_buffers(program, size=2, **options):
    """Runs `program(buffer)` on each rank."""
    return ranks.run(lambda rank: program(Buffer(Group(rank), **BOTH_MODES | options)), size)


def findings(program, size=2):
    """Each rank's, or None."""

    def catching(buffer):
        try:
            program(buffer)
        except MisuseError as error:
            return str(error)

    return on_buffers(catching, size)


def line_of(program, offset):
    code = program.__code__
    return f"{code.co_filename.rsplit('/', 1)[1]}:{code.co_firstlineno + offset}"


def inputs(seed, tokens, experts, top_k, hidden=HIDDEN):
    """Tokens, ids of which some are -1, and weights."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(tokens, hidden)).astype(ml_dtypes.bfloat16)
    ids = random.random((tokens, experts + 1)).argsort()[:, :top_k] - 1
    return as_tensor(x), as_tensor(ids), as_tensor(random.random((tokens, top_k), np.float32))


def rows_of(*values, hidden=HIDDEN):
    """A token for each value, which fills it."""
    return torch.tensor(values, dtype=torch.bfloat16)[:, None].repeat(1, hidden)


def bits(tensor):
    return tensor.contiguous().flatten().view(torch.uint8).numpy().tobytes()


def is_unwritten(*tensors):
    return all(set(bits(tensor)) == {0xFF} for tensor in tensors)
