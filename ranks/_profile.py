"""A rank's own account of its time and traffic, phase by phase."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Profile:
    """What one rank did in one phase, summed over every time it entered it.

    Attributes:
        seconds: Host time, nested phases included. The simulator counts the rank's own turns.
        bytes_put: Window bytes sent, by peer. Signals and nested phases are not included.
        bytes_got: Window bytes fetched with `get`, by peer.
    """

    seconds: float = 0.0
    bytes_put: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    bytes_got: dict[int, int] = field(default_factory=lambda: defaultdict(int))
