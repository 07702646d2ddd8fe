import _moecomm_exec

from deep_ep.utils.event import EventHandle, EventOverlap

__all__ = ["EventHandle", "EventOverlap"]

_moecomm_exec.fall_through(__name__)
