"""What the clock says of one round of an exchange."""

from dataclasses import dataclass, field

import ranks


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One phase of one micro-batch. All ranks begin it together.

    Attributes:
        phase: "dispatch" or "combine".
        sending_us: When the ranks have paid the topology's fixed costs, and the protocol starts.
        end_us: When the last rank is done. `rank_end_us[r]` is when rank r is.
    """

    phase: str
    start_us: float
    sending_us: float
    end_us: float
    rank_end_us: list[float] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Timeline:
    """One schedule of dispatch and then combine, without the experts between them.

    Attributes:
        dispatch_us, combine_us: Over all micro-batches. `total_us` is their sum.
        time_is_estimate: Always true: nothing was measured.
        critical_path: The events that decided `total_us`, in order of time and with no gaps.
    """

    dispatch_us: float
    combine_us: float
    total_us: float
    time_is_estimate: bool = True
    stages: list[Stage] = field(repr=False)
    critical_path: list[ranks.PathStep] = field(repr=False)
