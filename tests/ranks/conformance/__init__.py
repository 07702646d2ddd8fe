"""What every backend must do. A case is a function of a `Setup`, and fails by raising."""

from tests.ranks.conformance import (
    copies,
    cores,
    endings,
    misuses,
    polling,
    refusals,
    signals,
    stuck,
    teams,
    timeouts,
    windows,
)

_SUBJECTS = windows, signals, copies, cores, polling, timeouts, teams
_FAULTS = refusals, misuses, endings, stuck

CASES = {
    f"{module.__name__.rpartition('.')[2]}.{name}": case
    for module in (*_SUBJECTS, *_FAULTS)
    for name, case in module.cases.items()
}
