"""A rank's own account of its time and traffic, phase by phase."""

from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Profile:
    """What one rank did in one phase, summed over every time that it entered the phase.

    Attributes:
        seconds: The host's time in the phase, with that of nested phases. The simulator counts
            only the time in which this rank was running.
        bytes_put: The bytes that it put into windows, for each peer. Signals are not counted,
            and neither are nested phases.
        bytes_got: The bytes that it fetched with `get`, for each peer.
    """

    seconds: float = 0.0
    bytes_put: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    bytes_got: dict[int, int] = field(default_factory=lambda: defaultdict(int))
