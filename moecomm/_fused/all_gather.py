"""All-gather + matmul: every rank multiplies all ranks' rows of A by its own B."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import quant
import ranks
from moecomm._arrays import Array
from moecomm._errors import InputError
from moecomm._fused.inbox import Inbox, peers_in_turn
from moecomm._fused.packing import PackedRows
from moecomm._fused.product import BFLOAT16, Operand, Product
from moecomm._fused.tiling import Tiling, checked_tiling, plan, shifted, tiles_of

_Tile = tuple[slice, slice, Array]
_LARGEST_PRODUCT = 128 * 128  # of two int8 codes


class AllGatherMatmul:
    """Multiplies all ranks' rows of A by this rank's B, while those rows are still arriving.

    Making one is collective, and so is each call. The first call allocates the window, which fixes
    the shape and the format of `a` and of its scales. A call that raises `InputError` has sent
    nothing, and can be made again.

    Args:
        rank: A rank, or a team.
        tiling: The slices, tiles and cores. The default is `Tiling()`.
        name: Names its window, signal and phase. Two operators on one rank need two names.
    """

    def __init__(
        self, rank: ranks.Rank, tiling: Tiling | None = None, *, name: str = "all-gather"
    ) -> None:
        self._rank, self._tiling, self._name = rank, checked_tiling(tiling), name
        self._inbox = Inbox(rank, name)
        self._last: PackedRows | None = None

    def __call__(
        self,
        a: Operand,
        b: Operand,
        *,
        a_scale: ArrayLike | None = None,
        b_scale: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        transpose_b: bool = False,
        dtype: DTypeLike = BFLOAT16,
    ) -> Array:
        """Returns [ranks * rows, N]: `quant.quant_matmul` of all ranks' rows, in rank order.

        The arguments are that function's, and `a` is this rank's [rows, K]. Scales of single rows
        or blocks travel with their rows. A scalar `a_scale` does not: this rank applies its own to
        all rows. N, and everything but `a` and the scales that travel, may differ between ranks
        and between calls.
        """
        rank, tiling = self._rank, self._tiling
        product = Product(a, b, a_scale, b_scale, bias, transpose_b, dtype)
        rows, columns = product.checked_shape()
        _require_no_overflow(product)
        own = plan(Tiling(tile=tiling.tile, cores=tiling.cores), rows, columns)
        others = plan(tiling, rows, columns, size=rank.size, skip_rank=rank.id)
        packed = PackedRows(a, a_scale)
        self._inbox.begin_call(f"a is {packed.form}", others, packed.data.shape[1], np.uint8)
        self._last = packed

        with rank.phase(self._name):
            self._inbox.keep(packed.data)
            shares = rank.launch(self._kernel, tiling.cores, args=(product, packed, own, others))
        out = np.empty(others.shape, dtype)
        for tiles in shares:
            for tile_rows, tile_columns, values in tiles:
                out[tile_rows, tile_columns] = values
        return out

    def gathered(self) -> tuple[Array | quant.Quantized, Any]:
        """Returns all ranks' rows of the last call, as `a` and `a_scale` for `quant_matmul`.

        They are a copy of this rank's own window, so no other rank takes part.
        """
        if self._last is None:
            raise InputError(f"{self._name!r} has gathered nothing yet: call it first")
        everything = slice(0, self._rank.size * len(self._last.data))
        return self._last.unpack(self._inbox.read(everything))

    def _kernel(
        self,
        core: ranks.Core,
        product: Product,
        packed: PackedRows,
        own: quant.MatmulPlan,
        others: quant.MatmulPlan,
    ) -> list[_Tile]:
        rank, height = self._rank, len(packed.data)

        def multiply(rows: slice, columns: slice) -> _Tile:
            a, a_scale = packed.unpack(self._inbox.read(rows))
            return rows, columns, replace(product, a=a, a_scale=a_scale).tile(None, columns)

        if core.index == 0:
            self._send(core, packed, others)
        done = []
        with rank.phase("own rows"):
            for name, rows, columns in tiles_of(core, own, 0):
                with rank.phase(name):
                    done.append(multiply(shifted(rows, rank.id * height), columns))
        for number in range(len(others.slices)):
            with rank.phase(f"slice {number}"):
                for name, rows, columns in tiles_of(core, others, number):
                    self._inbox.wait(rows.start // height, number)  # no tile spans two ranks
                    with rank.phase(name):
                        done.append(multiply(rows, columns))
        return done

    def _send(self, core: ranks.Core, packed: PackedRows, others: quant.MatmulPlan) -> None:
        """Only issues: the slices travel on a pipe while this core goes on to its tiles."""
        with self._rank.phase("send"):
            for number, part in enumerate(others.slices):
                if part.tiles:
                    for peer in peers_in_turn(self._rank):
                        self._inbox.send(peer, number, packed.data[part.rows], core.pipe("link"))


def _require_no_overflow(product: Product) -> None:
    """The other ranks' rows are not here yet, so an int32 result must have room for any."""
    if np.dtype(product.dtype) != np.int32:
        return
    a = product.a
    depth = a.shape[1] if isinstance(a, quant.Quantized) else np.shape(a)[1]
    bias = 0 if product.bias is None else int(np.abs(np.asarray(product.bias, np.int64)).max())
    if (largest := depth * _LARGEST_PRODUCT + bias) > np.iinfo(np.int32).max:
        raise InputError(
            f"dtype is int32, but with K = {depth} and this bias a sum could be {largest:,}, "
            "which it cannot hold: choose a float dtype"
        )
