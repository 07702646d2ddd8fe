"""How a fused matmul cuts its work into slices and tiles, and which core takes each tile."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import quant
import ranks
from moecomm._errors import InputError, require_count, shown

_MOST_CORES = 1024  # of one launch
_MOST_SLICES = 1024
_LEAST = {"cores": 1, "head_slices": 1, "tail_slices": 0, "tail_rows": 0}


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """The schedule of a fused matmul. The fields are the arguments of `quant.plan_matmul`.

    All ranks need the same slices. The other fields are each rank's own.

    Attributes:
        tile: A tile's rows and columns.
        cores: How many cores share a rank's tiles, up to 1,024.
        head_slices: How many equal slices a rank's rows before the tail travel in, up to 1,024.
        tail_slices: How many slices of `tail_rows` rows follow those, up to 1,024.
        tail_rows: See `tail_slices`.
        split: The tiles of the very last round are cut into this many rows and columns of pieces,
            if there is a core for each piece. "auto" takes as many as there are cores for.
    """

    tile: tuple[int, int] = (128, 128)
    cores: int = 4
    head_slices: int = 1
    tail_slices: int = 0
    tail_rows: int = 0
    split: tuple[int, int] | Literal["auto"] = (1, 1)

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            object.__setattr__(self, name, require_count(name, getattr(self, name), least=least))
        object.__setattr__(self, "tile", _pair("tile", self.tile))
        if not (isinstance(self.split, str) and self.split == "auto"):
            object.__setattr__(self, "split", _pair("split", self.split, also='"auto" or '))
        for name in ("cores", "head_slices", "tail_slices"):
            most = _MOST_CORES if name == "cores" else _MOST_SLICES
            if (count := getattr(self, name)) > most:
                raise InputError(f"{name} is {count:,}, but the most is {most:,}: use fewer")
        if bool(self.tail_slices) != bool(self.tail_rows):
            raise InputError(
                f"tail_slices is {self.tail_slices} and tail_rows is {self.tail_rows}, but a tail "
                "needs both: give both, or neither"
            )


def plan(
    tiling: Tiling, rows: int, columns: int, *, size: int = 1, skip_rank: int | None = None
) -> quant.MatmulPlan:
    """For `rows` rows of each of `size` ranks."""
    try:
        return quant.plan_matmul(
            rows,
            columns,
            tile=tiling.tile,
            platform=quant.Platform(cores=tiling.cores),
            ranks=size,
            skip_rank=skip_rank,
            head_slices=tiling.head_slices,
            tail_slices=tiling.tail_slices,
            tail_rows=tiling.tail_rows,
            split=tiling.split,
        )
    except ValueError as error:
        raise InputError(error) from None


def tiles_of(
    core: ranks.Core, schedule: quant.MatmulPlan, number: int
) -> Iterator[tuple[str, slice, slice]]:
    """The name, rows and columns of each tile that a core takes in a slice, round by round."""
    for tile in schedule.slices[number].tiles:
        if tile.core == core.index:
            yield f"tile {tile.index}", tile.rows, tile.columns


def checked_tiling(tiling: Tiling | None) -> Tiling:
    if not isinstance(tiling, Tiling | None):
        raise InputError(f"tiling is {shown(tiling)}, but it must be a moecomm.Tiling")
    return tiling or Tiling()


def shifted(rows: slice, by: int) -> slice:
    return slice(rows.start + by, rows.stop + by)


def _pair(name: str, value: object, also: str = "") -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise InputError(f"{name} is {shown(value)}, but it must be {also}a pair: rows and columns")
    return require_count(f"{name}[0]", value[0]), require_count(f"{name}[1]", value[1])
