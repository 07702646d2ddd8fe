"""moecomm's stand-in for torch_npu, which runs on the CPU."""
# ruff: noqa: E402

import sys

import _moecomm_exec


def _autoload():
    """If the real torch_npu is installed too, torch calls this while it is imported below."""


_moecomm_exec.install()
_moecomm_exec.fall_through(__name__)

import torch

from moecomm._clients.arguments import TYPE_CODES as _TYPE_CODES
from moecomm._clients.device.accelerators import unsupported as _unsupported
from moecomm._clients.npu import operators as _operators
from moecomm._clients.npu.operators import *  # noqa: F403

npu = sys.modules["torch_npu.npu"] = torch.npu
__version__ = torch.__version__.partition("+")[0]  # the real one's follows torch's too

globals().update(_TYPE_CODES)
for _name in _operators.__all__:
    setattr(torch.ops.npu, _name, globals()[_name])


def __getattr__(name):
    raise _unsupported(f"torch_npu.{name}")
