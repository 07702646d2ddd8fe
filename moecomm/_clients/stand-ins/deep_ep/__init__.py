"""moecomm's stand-in for deep_ep, which runs on the CPU."""

import _moecomm_exec

_moecomm_exec.install()
_moecomm_exec.fall_through(__name__)

from deep_ep._C import Config, topk_idx_t  # noqa: E402
from deep_ep.buffers.legacy import Buffer  # noqa: E402
from deep_ep.utils import EventHandle, EventOverlap  # noqa: E402

__all__ = ["Buffer", "Config", "EventHandle", "EventOverlap", "topk_idx_t"]
