"""What only a run needs, besides its scenario."""

from dataclasses import dataclass

import ranks
from moecomm._defaults import BACKENDS
from moecomm._errors import require_choice, require_count, require_flag


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """`moecomm.run` says what they mean."""

    backend: str
    rounds: int
    exchange_only: bool | None
    smooth: bool = False

    def __post_init__(self) -> None:
        require_choice("--backend", self.backend, BACKENDS)
        object.__setattr__(self, "rounds", require_count("--rounds", self.rounds))
        object.__setattr__(self, "smooth", require_flag("--smooth", self.smooth))
        if self.exchange_only is not None:
            require_flag("--exchange-only", self.exchange_only)

    @property
    def joins_a_launcher(self) -> bool:
        """Whether this process is one of the ranks, and does not start or simulate them."""
        return self.backend == "mpi" and ranks.launcher() is not None
