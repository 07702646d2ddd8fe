"""Which core computes which tile of the all-gather matmul, and in which round."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from quant._arguments import whole_number
from quant._arrays import ceil_div
from quant._platform import Platform, checked_platform

_BAND_ROWS = 4  # tile rows swept together, so that they share each column of weights


@dataclass(frozen=True, kw_only=True)
class Tile:
    """One core's work in one round: `out[rows, columns]`.

    `index` is the tile's place in its slice's order. The pieces of a split tile share it.
    """

    index: int
    round: int
    core: int
    rows: slice
    columns: slice

    @property
    def elements(self) -> int:
        """How many elements of the output it covers."""
        return _length(self.rows) * _length(self.columns)


@dataclass(frozen=True, kw_only=True)
class MatmulSlice:
    """One call of the kernel: the same rows of every rank.

    Attributes:
        rows: Its rows within a rank.
        carry: How many cores its first round leaves to the slice before.
        rounds: How many rounds it takes part in.
        split: Into how many rows and columns of pieces its last round's tiles were cut.
        tiles: By round, then by core.
    """

    rows: slice
    carry: int
    rounds: int
    split: tuple[int, int]
    tiles: tuple[Tile, ...]


@dataclass(frozen=True, kw_only=True)
class MatmulPlan:
    """The schedule of an output of `shape` on `cores` cores, slice by slice."""

    shape: tuple[int, int]
    cores: int
    slices: tuple[MatmulSlice, ...]

    @property
    def tiles(self) -> tuple[Tile, ...]:
        """The tiles of all slices, by slice, then by round, then by core."""
        return tuple(tile for part in self.slices for tile in part.tiles)

    @property
    def core_elements(self) -> tuple[int, ...]:
        """Each core's share of the work, in output elements."""
        shares = [0] * self.cores
        for tile in self.tiles:
            shares[tile.core] += tile.elements
        return tuple(shares)


def plan_matmul(
    rows: int,
    columns: int,
    *,
    tile: tuple[int, int],
    platform: Platform | None = None,
    ranks: int = 1,
    skip_rank: int | None = None,
    head_slices: int = 1,
    tail_slices: int = 0,
    tail_rows: int = 0,
    split: tuple[int, int] | Literal["auto"] = (1, 1),
) -> MatmulPlan:
    """Schedule an output of [ranks * rows, columns]. K is never split, so it plays no part.

    Args:
        rows: The rows that each rank contributes.
        columns: N.
        tile: A tile's rows and columns. Those at the edge of a rank's slice may be smaller.
        platform: Gives the number of cores. The default is `Platform()`.
        ranks: How many ranks' rows are stacked.
        skip_rank: Leave out this rank's rows, as a rank does its own while it gathers.
        head_slices: How many equal slices the rows before the tail are cut into.
        tail_slices: How many slices of `tail_rows` rows end each rank's rows.
        tail_rows: See `tail_slices`.
        split: Cut the tiles of the very last round into this many rows and columns of pieces,
            if there is a core for each piece. "auto" takes as many as there are cores for.
    """
    cores = checked_platform(platform).cores
    rows, columns = whole_number("rows", rows, least=0), whole_number("columns", columns, least=0)
    tile = _pair("tile", tile)
    is_auto = isinstance(split, str) and split == "auto"
    wanted = None if is_auto else _pair("split", split, also='"auto" or ')
    included = _included_ranks(ranks, skip_rank)
    parts = _slice_rows(rows, head_slices, tail_slices, tail_rows)
    tile_columns = _cut(slice(0, columns), tile[1])

    slices, carry = [], 0
    for number, part in enumerate(parts):
        if number == head_slices:
            carry = 0  # the tail slices are a new launch
        tile_rows = [
            piece
            for rank in included
            for piece in _cut(slice(rank * rows + part.start, rank * rows + part.stop), tile[0])
        ]
        order = list(_serpentine(tile_rows, tile_columns))
        is_last = number == len(parts) - 1
        slices.append(_deal(part, order, cores, carry, wanted if is_last else (1, 1)))
        carry = (carry + len(order)) % cores
    return MatmulPlan(shape=(int(ranks) * rows, columns), cores=cores, slices=tuple(slices))


def _serpentine(rows: list[slice], columns: list[slice]) -> Iterator[tuple[slice, slice]]:
    """Sweep bands of tile rows left and right in turn. The last band takes the leftover rows."""
    bands = max(1, len(rows) // _BAND_ROWS)
    for band in range(bands):
        stop = None if band == bands - 1 else (band + 1) * _BAND_ROWS
        for column in reversed(columns) if band % 2 else columns:
            for row in rows[band * _BAND_ROWS : stop]:
                yield row, column


def _deal(
    part: slice,
    order: list[tuple[slice, slice]],
    cores: int,
    carry: int,
    split: tuple[int, int] | None,
) -> MatmulSlice:
    """Deal tiles to cores in turn, starting at core `carry`. A split of None is chosen here."""
    rounds = ceil_div(carry + len(order), cores)
    # The cores carried into a slice of one round count as busy, as they do on the device.
    busy_at_end = carry + len(order) - (rounds - 1) * cores
    cores_per_tile = cores // busy_at_end
    if split is None:
        split = _grown_split(*order[-1], cores_per_tile) if order else (1, 1)
    if split[0] * split[1] > cores_per_tile:
        split = (1, 1)

    tiles = []
    for index, (rows, columns) in enumerate(order):
        turn, place = divmod(carry + index, cores)
        down, across = split if turn == rounds - 1 else (1, 1)
        pieces = [(r, c) for c in _divide(columns, across) for r in _divide(rows, down)]
        tiles += [
            Tile(index=index, round=turn, core=core, rows=r, columns=c)
            for core, (r, c) in enumerate(pieces, start=place * down * across)
        ]
    return MatmulSlice(rows=part, carry=carry, rounds=rounds, split=split, tiles=tuple(tiles))


def _grown_split(rows: slice, columns: slice, cores: int) -> tuple[int, int]:
    """Grow the two factors in turn, that of the tile's longer side first, while cores remain."""
    lengths, factors = (_length(rows), _length(columns)), [1, 1]
    sides = (0, 1) if lengths[0] >= lengths[1] else (1, 0)
    for side in sides * cores:
        if factors[side] < lengths[side] and (factors[side] + 1) * factors[1 - side] <= cores:
            factors[side] += 1
    return factors[0], factors[1]


def _cut(span: slice, size: int) -> list[slice]:
    return [slice(at, min(at + size, span.stop)) for at in range(span.start, span.stop, size)]


def _divide(span: slice, parts: int) -> list[slice]:
    """Rounding the size up may leave fewer pieces than `parts`: 4 rows in 3 give 2 and 2."""
    return _cut(span, ceil_div(_length(span), parts))


def _length(span: slice) -> int:
    return int(span.stop - span.start)


def _slice_rows(rows: int, head_slices: int, tail_slices: int, tail_rows: int) -> list[slice]:
    heads, tails = (
        whole_number("head_slices", head_slices, least=1),
        whole_number("tail_slices", tail_slices, least=0),
    )
    tail = whole_number("tail_rows", tail_rows, least=0)
    if bool(tails) != bool(tail):
        raise ValueError(f"tail_slices is {tails} and tail_rows {tail}; pass both, or neither")
    head_rows = rows - tails * tail
    if head_rows < 0:
        raise ValueError(
            f"tail_slices * tail_rows is {tails * tail}, but must be at most the {rows} rows"
        )
    head, leftover = divmod(head_rows, heads)
    if leftover:
        raise ValueError(
            f"head_slices is {heads}, but must divide the {head_rows} rows before the tail; "
            f"move {leftover} more to the tail slices"
        )
    return [slice(i * head, (i + 1) * head) for i in range(heads)] + [
        slice(head_rows + i * tail, head_rows + (i + 1) * tail) for i in range(tails)
    ]


def _included_ranks(ranks: int, skip_rank: int | None) -> list[int]:
    ranks = whole_number("ranks", ranks, least=1)
    if skip_rank is not None and whole_number("skip_rank", skip_rank, least=0) >= ranks:
        raise ValueError(f"skip_rank is {skip_rank}, but must be below ranks, {ranks}")
    return [rank for rank in range(ranks) if rank != skip_rank]


def _pair(name: str, value: object, also: str = "") -> tuple[int, int]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"{name} is {value!r}, but must be {also}a pair: (rows, columns)")
    rows, columns = (whole_number(f"{name}[{at}]", value[at], least=1) for at in (0, 1))
    return rows, columns
