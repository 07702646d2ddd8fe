"""How the device tiles the fused norm. The plan decides the order of the sum of squares."""

from dataclasses import dataclass
from typing import Literal

from numpy.typing import DTypeLike

from quant._arguments import dtype_among, whole_number
from quant._arrays import BFLOAT16, FLOATS, ceil_div, round_up
from quant._formats import FLOAT_FORMATS, format_among
from quant._platform import Platform, checked_platform

LANES = 64  # float32 values in a vector
_ALIGN_BYTES = 32
_LONGEST_TILE = 16384
_SPLIT_ROWS_PER_PASS = 128
_EMPTY_BYTES_PER_CORE = 32768
_FP4_KEY = 16


@dataclass(frozen=True, kw_only=True)
class NormPlan:
    """The tiling of `add_rms_norm_mx_quant`.

    Attributes:
        mode: "full-load" holds whole rows in the buffer. "split-r" reads each row twice, a tile
            at a time. "reduce-empty" has no elements.
        key: The device's tiling key: 0, 1 or 2 for those modes, plus 16 for FP4 in the first two.
        core_rows: The rows of each core that is used.
        rows_per_pass: The rows that a core works on at a time.
        tile_length: Columns per tile: the whole row, unless it is split.
        tiles: Tiles per row.
        fold_tiles: Tile `i + fold_tiles` is added to tile `i` before it is summed. 0 unless split.
        whole_folded_tiles: How many of the tiles so added are whole.
        tail: The columns of a short last tile, or 0.
        tile_bytes: The buffer that one row, or one tile of a split row, takes.
        available_bytes: The buffer that is left for those.
    """

    mode: Literal["full-load", "split-r", "reduce-empty"]
    key: int
    core_rows: tuple[int, ...]
    rows_per_pass: int = 0
    tile_length: int = 0
    tiles: int = 0
    fold_tiles: int = 0
    whole_folded_tiles: int = 0
    tail: int = 0
    tile_bytes: int = 0
    available_bytes: int = 0


def plan_norm(
    rows: int,
    width: int,
    *,
    format: str = "e4m3",
    gamma_dtype: DTypeLike = BFLOAT16,
    has_beta: bool = False,
    platform: Platform | None = None,
) -> NormPlan:
    """Plan `add_rms_norm_mx_quant` on `rows` x `width`, for `platform` or else `Platform()`."""
    rows, width = whole_number("rows", rows, least=0), whole_number("width", width, least=0)
    element = format_among(format, FLOAT_FORMATS)
    element.packed_shape((rows, width))
    gamma_bytes = dtype_among("gamma_dtype", gamma_dtype, FLOATS).itemsize
    platform = checked_platform(platform)
    if rows == 0 or width == 0:
        cores = min(platform.cores, ceil_div(4 * rows, _EMPTY_BYTES_PER_CORE))
        return NormPlan(mode="reduce-empty", key=2, core_rows=_shares(rows, cores))

    job = _Job(
        width=width,
        core_rows=_shares(rows, platform.cores),
        is_fp4=element.bits == 4,
        gamma_bytes=gamma_bytes,
        vectors=2 if has_beta else 1,
        buffer_bytes=platform.buffer_bytes,
    )
    plan = _full_load(job) or _split_r(job)
    if plan is None:
        raise ValueError(
            f"buffer_bytes is {platform.buffer_bytes}, but must hold a row of {width} elements "
            f"or a tile of {LANES}; give the platform a larger buffer"
        )
    return plan


def power_below(count: int) -> int:
    """The largest power of two under `count`, or 1."""
    return 1 << max(0, (count - 1).bit_length() - 1)


@dataclass(frozen=True, kw_only=True)
class _Job:
    width: int
    core_rows: tuple[int, ...]
    is_fp4: bool
    gamma_bytes: int
    vectors: int  # gamma, and perhaps beta
    buffer_bytes: int


def _shares(rows: int, cores: int) -> tuple[int, ...]:
    if rows == 0:
        return (0,)
    each = ceil_div(rows, cores)
    return tuple(min(each, rows - first) for first in range(0, rows, each))


# The byte counts below are those of CANN's AddRmsNormDynamicMxQuant tiling.
def _full_load(job: _Job) -> NormPlan | None:
    length = round_up(job.width, LANES)
    row_bytes = (
        (17 if job.is_fp4 else 18) * length
        + 4 * round_up(length // 16, _ALIGN_BYTES)
        + 4 * round_up(ceil_div(power_below(length), LANES), 8)
        + 12
    )
    vector_bytes = round_up(job.width * job.gamma_bytes, _ALIGN_BYTES)
    available = job.buffer_bytes - 2560 - job.vectors * vector_bytes
    if job.width > _LONGEST_TILE or available < row_bytes:
        return None
    return NormPlan(
        mode="full-load",
        key=_FP4_KEY * job.is_fp4,
        core_rows=job.core_rows,
        rows_per_pass=min(available // row_bytes, job.core_rows[0]),
        tile_length=job.width,
        tiles=1,
        tile_bytes=row_bytes,
        available_bytes=available,
    )


def _split_r(job: _Job) -> NormPlan | None:
    def fold_tiles(length: int) -> int:
        return power_below(ceil_div(job.width, length))

    def need(length: int) -> int:
        per_column = (19 if job.is_fp4 else 20) + 2 * job.gamma_bytes * job.vectors
        scales = round_up(length // 32, _ALIGN_BYTES) + 2 * round_up(length // 16, _ALIGN_BYTES)
        return per_column * length + scales

    def available(length: int) -> int:
        return job.buffer_bytes - 1792 - _ALIGN_BYTES * fold_tiles(length).bit_length()

    length = LANES
    if job.width < length or need(length) > available(length):
        return None
    while (
        fold_tiles(length) > 1 and length < _LONGEST_TILE and need(2 * length) <= available(length)
    ):
        length *= 2
    return NormPlan(
        mode="split-r",
        key=1 + _FP4_KEY * job.is_fp4,
        core_rows=job.core_rows,
        rows_per_pass=min(_SPLIT_ROWS_PER_PASS, job.core_rows[0]),
        tile_length=length,
        tiles=ceil_div(job.width, length),
        fold_tiles=fold_tiles(length),
        whole_folded_tiles=job.width // length - fold_tiles(length),
        tail=job.width % length,
        tile_bytes=need(length),
        available_bytes=available(length),
    )
