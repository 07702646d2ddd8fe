"""From what `--library` names to its buffer."""

from collections.abc import Callable

from moecomm._defaults import LIBRARIES
from moecomm._plan.libraries.ascend import a2_window, a3_window
from moecomm._plan.libraries.buffer import Buffer
from moecomm._plan.libraries.deepep import low_latency_buffer, normal_buffer
from moecomm._protocols.traffic import DirectTraffic

BUFFER_OF: dict[str, Callable[[DirectTraffic], Buffer]] = dict(
    zip(LIBRARIES, (a3_window, a2_window, low_latency_buffer, normal_buffer), strict=True)
)
