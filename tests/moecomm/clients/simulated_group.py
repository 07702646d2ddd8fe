"""Calls torch_npu's communicating operators on simulated ranks, which share one import of torch."""

import ml_dtypes
import numpy as np
import pytest

import ranks
from moecomm._clients.calls.lanes import Post
from moecomm._clients.chips import A3, CHIP_VARIABLE

torch = pytest.importorskip("torch", reason="needs the torch extra")

from moecomm._clients.npu import communicators, operators  # noqa: E402
from moecomm._clients.tensors import as_array, as_tensor  # noqa: E402

BFLOAT16 = ml_dtypes.bfloat16
_HCCL_VARIABLES = "HCCL_BUFFSIZE", "HCCL_INTRA_PCIE_ENABLE", "HCCL_INTRA_ROCE_ENABLE"


def run_group(program, size, *, chip=A3, ranks_per_node=None, **variables):
    """Gives each rank's `program(rank, name)`, where `name` is its name for the group."""
    lanes = {}

    def joined(rank):
        lanes[f"of {rank.id}"] = Post(rank).lane("group 1", range(size), "torch_npu")
        return program(rank, f"of {rank.id}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(communicators, "lane_named", lambda name, user: lanes[name])
        for variable in _HCCL_VARIABLES:
            patch.delenv(variable, raising=False)
        for variable, value in {CHIP_VARIABLE: chip, **variables}.items():
            patch.setenv(variable, str(value))
        return ranks.run(joined, size, ranks_per_node=ranks_per_node)


def call(operator, **arguments):
    """Arrays become tensors."""
    tensors = {name: as_tensor(a) for name, a in arguments.items() if isinstance(a, np.ndarray)}
    return getattr(operators, operator)(**arguments | tensors)


def errors_of(program, size, **options):
    """The text of the RuntimeError that each rank raises, or None."""

    def catching(rank, name):
        try:
            program(rank, name)
        except RuntimeError as error:
            return str(error)

    return run_group(catching, size, **options)


def assert_bits(tensor, expected):
    got = as_array(tensor)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert got.tobytes() == expected.tobytes()


def assert_begins_with(tensor, rows):
    """And every later byte is 0xFF."""
    assert_bits(tensor[: len(rows)], rows)
    assert set(as_array(tensor[len(rows) :]).tobytes()) <= {0xFF}
