"""Who sends how much to whom. The hue says how far the bytes go, and its strength how many."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image

from moecomm._arrays import Ints

_MOST_RANKS_AS_SHAPES = 32
_MOST_PIXELS = 256
_LEVELS = 32
_FAINTEST = 0.1  # so that a few bytes never look like none
# Mid tones, which show on a light page and on a dark one.
_COLOURS = {"self": (134, 142, 156), "within": (18, 160, 150), "between": (236, 118, 42)}


@dataclass(frozen=True)
class Cell:
    sender: int
    receiver: int
    bytes: int
    reach: str
    opacity: float


@dataclass(frozen=True, kw_only=True)
class HeatMap:
    """A few ranks get `cells`. Many get `image`, whose pixels each span `block` ranks."""

    largest: int
    block: int
    ticks: list[int]
    colours: dict[str, str]
    cells: list[Cell]
    image: str | None


def heat_map(matrix: Sequence[Sequence[int]], node_of_rank: Sequence[int]) -> HeatMap:
    sent, size = np.asarray(matrix, np.int64), len(matrix)
    reach = np.where(np.equal.outer(node_of_rank, node_of_rank), 1, 2)
    np.fill_diagonal(reach, 0)
    largest, block = int(sent.max()), -(-size // _MOST_PIXELS)
    levels = -(-sent * _LEVELS // max(largest, 1))
    names, cells, image = list(_COLOURS), [], None
    if size <= _MOST_RANKS_AS_SHAPES:
        cells = [
            Cell(a, b, int(sent[a, b]), names[reach[a, b]], _opacity(int(levels[a, b])))
            for a, b in np.ndindex(size, size)
        ]
    else:
        image = _png(_block_maxima(levels * len(names) + reach, block))
    return HeatMap(
        largest=largest,
        block=block,
        ticks=list(range(0, size, 1 << ((size - 1) // 8).bit_length())),
        colours={name: f"#{bytes(colour).hex()}" for name, colour in _COLOURS.items()},
        cells=cells,
        image=image,
    )


def _opacity(level: int) -> float:
    return round(_FAINTEST + (1 - _FAINTEST) * level / _LEVELS, 3) if level else 0


def _block_maxima(square: Ints, block: int) -> Ints:
    """A mean would hide one hot pair."""
    starts = np.arange(0, len(square), block)
    return np.maximum.reduceat(np.maximum.reduceat(square, starts, axis=0), starts, axis=1)


def _png(shades: Ints) -> str:
    palette = [
        channel
        for level in range(_LEVELS + 1)
        for colour in _COLOURS.values()
        for channel in (*colour, round(255 * _opacity(level)))
    ]
    image, file = Image.fromarray(shades.astype(np.uint8)), BytesIO()
    image.putpalette(palette, "RGBA")
    image.save(file, "PNG", optimize=True)
    return f"data:image/png;base64,{b64encode(file.getvalue()).decode()}"
