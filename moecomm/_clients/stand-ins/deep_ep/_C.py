"""In place of the compiled module, which DeepEP's own `utils` import."""

from torch import int64 as topk_idx_t

from moecomm._clients.deepep.config import Config
from moecomm._clients.deepep.events import EventHandle

__all__ = ["Config", "EventHandle", "topk_idx_t"]
