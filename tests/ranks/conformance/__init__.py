"""What every backend must do. A case is a function of a `Setup`, and fails by raising."""

from tests.ranks.conformance import endings, refusals, signals, windows

CASES = {
    f"{module.__name__.rpartition('.')[2]}.{name}": case
    for module in (windows, signals, refusals, endings)
    for name, case in module.cases.items()
}
