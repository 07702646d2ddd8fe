"""Matmul + reduce-scatter: the ranks' products are added, and each rank keeps some of the rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import quant
import ranks
from moecomm._arrays import Array
from moecomm._errors import InputError, shown
from moecomm._fused.inbox import Inbox, peers_in_turn
from moecomm._fused.product import BFLOAT16, Operand, Product
from moecomm._fused.tiling import Tiling, checked_tiling, plan, shifted, tiles_of


class MatmulReduceScatter:
    """Adds all ranks' products, sending each slice of this rank's while it computes the next.

    Making one is collective, and so is each call. The first call allocates the windows, which fixes
    the product's shape. A call that raises `InputError` has sent nothing, and can be made again.

    Args:
        rank: A rank, or a team.
        tiling: The slices, tiles and cores. The default is `Tiling()`.
        name: Names its windows, signal and phase. Two operators on one rank need two names.
    """

    def __init__(
        self, rank: ranks.Rank, tiling: Tiling | None = None, *, name: str = "reduce-scatter"
    ) -> None:
        self._rank, self._tiling, self._name = rank, checked_tiling(tiling), name
        self._inbox = Inbox(rank, name)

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
        """Returns [rows, N]: this rank's block of rows of the sum of all ranks' products.

        The arguments are those of `quant.quant_matmul`, and `a` is [ranks * rows, K]. Each rank's
        part is that function's float32 result, with its bias, so give a bias on one rank only to
        add it once. The parts are added in float32 in rank order, and rounded once to `dtype`:
        bfloat16, float16 or float32. K and the formats may differ between ranks and between calls.
        """
        rank, result_dtype = self._rank, _float_dtype(dtype)
        product = Product(a, b, a_scale, b_scale, bias, transpose_b, np.float32)
        height, columns = product.checked_shape()
        rows, leftover = divmod(height, rank.size)
        if leftover:
            raise InputError(
                f"a has {height} rows, but each of the {rank.size} ranks must own as many as the "
                f"others: pad it with {rank.size - leftover} more"
            )
        schedule = plan(self._tiling, rows, columns, size=rank.size)
        self._inbox.begin_call(f"the product is {[height, columns]}", schedule, columns, np.float32)
        if self._inbox.calls == 1:
            self._outbox = rank.window(f"{self._name}.outbox", schedule.shape, np.float32)

        out = np.empty((rows, columns), result_dtype)
        with rank.phase(self._name):
            rank.launch(self._kernel, self._tiling.cores, args=(product, schedule, rows))
            with rank.phase("sum"), np.errstate(all="ignore"):
                for number, part in enumerate(schedule.slices):
                    if part.tiles:
                        out[part.rows] = self._sum(number, part.rows, rows)
        return out

    def _kernel(
        self, core: ranks.Core, product: Product, schedule: quant.MatmulPlan, height: int
    ) -> None:
        rank = self._rank
        for number, part in enumerate(schedule.slices):
            with rank.phase(f"slice {number}"):
                for name, rows, columns in tiles_of(core, schedule, number):
                    with rank.phase(name):
                        self._outbox.write((rows, columns), product.tile(rows, columns))
                core.sync()  # a slice is done only when every core's tiles are
            if core.index == 0 and part.tiles:
                with rank.phase("send"):
                    for owner in peers_in_turn(rank):
                        done = self._outbox.at(shifted(part.rows, owner * height))
                        self._inbox.send(owner, number, done, core.pipe("link"))

    def _sum(self, number: int, rows: slice, height: int) -> Array:
        def part_from(source: int) -> Array:
            where = shifted(rows, source * height)
            if source == self._rank.id:
                return self._outbox.read(where)
            self._inbox.wait(source, number)
            return self._inbox.read(where)

        total = part_from(0)
        for source in range(1, self._rank.size):
            total += part_from(source)
        return total


def _float_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        chosen: object = np.dtype(dtype)
    except (TypeError, ValueError):
        chosen = shown(dtype)
    if not (isinstance(chosen, np.dtype) and chosen in (BFLOAT16, np.float16, np.float32)):
        raise InputError(
            f"dtype is {chosen}, but the parts are added as floats: "
            "use bfloat16, float16 or float32"
        )
    return chosen
