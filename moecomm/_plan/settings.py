"""What only a plan needs, besides its scenario."""

import numbers
from dataclasses import dataclass

from moecomm._defaults import LIBRARIES
from moecomm._errors import InputError, as_flag, require_choice, shown

_LEAST_EFFICIENCY = 0.001
_MOST_ATTENTION_US = 10_000_000


@dataclass(frozen=True, kw_only=True)
class PlanSettings:
    """`moecomm.plan` says what they mean.

    Attributes:
        all_layers: Whether `layer` is "all".
        timeline: Whether `timeline` or `trace` asks for one.
    """

    library: str
    flops_efficiency: float
    memory_efficiency: float
    attention_us: float
    all_layers: bool
    timeline: bool

    def __post_init__(self) -> None:
        require_choice("--library", self.library, LIBRARIES)
        for name in ("flops_efficiency", "memory_efficiency"):
            self._require(name, _LEAST_EFFICIENCY, 1, "a share of the device's peak")
        self._require("attention_us", 0, _MOST_ATTENTION_US, "one layer's time in microseconds")

    def _require(self, name: str, least: float, most: float, what: str) -> None:
        value = getattr(self, name)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (is_number and least <= value <= most):
            raise InputError(
                f"{as_flag(name)} is {shown(value)}, but it is {what}: "
                f"give a number from {least:,} to {most:,}"
            )
        object.__setattr__(self, name, float(value))
