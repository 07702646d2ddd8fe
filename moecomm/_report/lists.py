"""What tells the results of a list apart."""

from collections.abc import Sequence

from moecomm._plan.refused import Refused
from moecomm._scenario.figures import Result
from moecomm._units import counted

Point = Result | Refused


def varied_in(points: Sequence[Point]) -> list[str]:
    """The names of the settings that are not the same in all.

    A plan's tokens and spare experts can also follow from its ranks, and then they do not count.
    """
    names = "ranks", "max_tokens", "spare", "protocol", "quant"
    sizes = {point.ranks for point in points}

    def varies(name: str) -> bool:
        if name not in ("max_tokens", "spare"):
            return len({getattr(point, name) for point in points}) > 1
        values = ((point.ranks, getattr(point, name, None)) for point in points)
        return len({(size, value) for size, value in values if value is not None}) > len(sizes)

    return [name for name in names if varies(name)]


def name_of(point: Point, keys: Sequence[str], separator: str = " · ") -> str:
    """Such as "8 ranks · 128 tokens · fp8"."""
    nouns = {"ranks": "rank", "max_tokens": "token"}

    def words(key: str) -> str:
        value = getattr(point, key)
        if key in nouns:
            return counted(value, nouns[key])
        return f"spare {value}" if key == "spare" else str(value)

    return separator.join(map(words, keys))
