from moecomm._clients.deepep.events import EventHandle, EventOverlap

__all__ = ["EventHandle", "EventOverlap"]
