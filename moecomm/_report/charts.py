"""Small charts for a terminal. Each reads without colour, and in ASCII if it must."""

import numpy as np
from numpy.typing import ArrayLike
from rich.text import Text

from moecomm._units import byte_unit, in_bytes

_HEAT = ("#4575b4", "#74add1", "#e6b333", "#f46d43", "#d73027")
_MOST_NUMBERED = 8
_MOST_SHADED = 16


class Charts:
    def __init__(self, *, ascii_only: bool) -> None:
        self._shades = ".:+*#" if ascii_only else "·░▒▓█"
        self._steps = "_.,-=+*#" if ascii_only else "▁▂▃▄▅▆▇█"

    def bar(self, fraction: float, width: int) -> Text:
        return Text(self._steps[-1] * round(fraction * width), "cyan")

    def sparkline(self, values: ArrayLike, width: int) -> Text:
        """One column for each value, or for the largest of several if there are over `width`."""
        heights = np.asarray(values, float)
        heights = np.maximum.reduceat(heights, _bins(len(heights), width))
        levels = np.rint(heights / (heights.max() or 1) * (len(self._steps) - 1)).astype(int)
        return Text("".join(self._steps[level] for level in levels), "cyan")

    def heat_map(self, title: str, matrix: ArrayLike) -> Text:
        """Bytes from each row's rank to each column's: with figures for a few, shades for more."""
        cells = np.asarray(matrix, float)
        size, firsts = len(cells), _bins(len(cells), _MOST_SHADED)
        widths = np.diff([*firsts, size])
        cells = np.add.reduceat(np.add.reduceat(cells, firsts), firsts, axis=1)
        cells /= np.outer(widths, widths)
        most = cells.max() or 1
        unit_name, unit = byte_unit(most)
        numbered = size <= _MOST_NUMBERED
        text = Text.assemble((title, "bold"))
        if numbered:
            text.append(f", {unit_name}, row to column\n    ")
            text.append("".join(f"{rank:>5}" for rank in range(size)), "dim")
        else:
            text.append(f", row to column, {self._shades[-1]} {in_bytes(most)}")
        for first, row in zip(firsts, cells, strict=True):
            text.append(f"\n{first:>4} ", "dim")
            for cell in row:
                level = int(np.ceil(cell / most * (len(_HEAT) - 1) - 0.49))
                shade = self._shades[level]
                text.append(f"{cell / unit:4.0f}{shade}" if numbered else shade * 2, _HEAT[level])
        return text


def _bins(count: int, most: int) -> list[int]:
    """Where each of at most `most` equal groups of `count` things begins."""
    return list(range(0, count, -(-count // most)))
