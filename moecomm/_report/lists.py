"""What tells the results of a list apart."""

from collections.abc import Sequence

from moecomm._scenario.figures import Result


def varied_in(results: Sequence[Result]) -> list[str]:
    """The names of the settings that are not the same in all."""
    names = "ranks", "protocol", "quant"
    return [name for name in names if len({getattr(result, name) for result in results}) > 1]
