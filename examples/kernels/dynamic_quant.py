"""CANN's per-expert dynamic quantiser, to int8, as its cores run it. See docs/kernels.md.

MTE2 copies into a core's scratch, MTE3 copies out of it, and V is the vector unit.
"""

from collections.abc import Callable

import numpy as np
from ml_dtypes import bfloat16

import ranks

ALL = slice(None)
BUFFERS = 2


class Handover:
    """The flags of an Ascend C queue, which passes buffers from one pipe to another and back."""

    def __init__(self, core: ranks.Core, producer: str, consumer: str) -> None:
        self.core, self.producer, self.consumer = core, core.pipe(producer), core.pipe(consumer)
        for buffer in range(BUFFERS):
            self.free(buffer)

    def allocate(self, buffer: int) -> None:
        __tracebackhide__ = True  # a finding then names the caller's line
        self.core.wait_flag(self.consumer, self.producer, buffer)

    def enqueue(self, buffer: int) -> None:
        __tracebackhide__ = True
        self.core.set_flag(self.producer, self.consumer, buffer)

    def dequeue(self, buffer: int) -> None:
        __tracebackhide__ = True
        self.core.wait_flag(self.producer, self.consumer, buffer)

    def free(self, buffer: int) -> None:
        __tracebackhide__ = True
        self.core.set_flag(self.consumer, self.producer, buffer)

    def close(self) -> None:
        """A core must not return with a flag set."""
        for buffer in range(BUFFERS):
            self.allocate(buffer)


class Tensors:
    """The kernel's arguments and results, in the rank's memory."""

    def __init__(
        self, rank: ranks.Rank, x: np.ndarray, smooth: np.ndarray, group_index: np.ndarray
    ) -> None:
        self.x = rank.window("x", x.shape, x.dtype)
        self.smooth = rank.window("smooth", smooth.shape, smooth.dtype)
        self.group_index = rank.window("group_index", len(group_index), np.int32)
        self.codes = rank.window("codes", x.shape, np.int8)
        self.scale = rank.window("scale", len(x), np.float32)
        self.x.write(ALL, x)
        self.smooth.write(ALL, smooth)
        self.group_index.write(ALL, group_index.astype(np.int32))


class Quantiser:
    """One core's scratch, and the three stages that a batch of rows goes through."""

    def __init__(self, core: ranks.Core, rank: ranks.Rank, tensors: Tensors, batch: int) -> None:
        self.core, self.copy, self.tensors, self.batch = core, rank.copy, tensors, batch
        self.mte2, self.mte3, self.v = core.pipe("MTE2"), core.pipe("MTE3"), core.pipe("V")
        hidden = tensors.x.shape[1]
        self.rows_in = core.scratch("rows_in", (BUFFERS, batch, hidden), tensors.x.dtype)
        self.codes_out = core.scratch("codes_out", (BUFFERS, batch, hidden), np.int8)
        self.scale_out = core.scratch("scale_out", (BUFFERS, batch), np.float32)
        self.ends = core.scratch("ends", tensors.group_index.shape, np.int32)
        self.smooth_in = core.scratch("smooth_in", hidden, tensors.smooth.dtype).at(ALL)
        self.smooth = core.scratch("smooth_wide", hidden, np.float32).at(ALL)
        self.row = core.scratch("row", hidden, np.float32).at(ALL)
        self.factor = core.scratch("factor", 1, np.float32)
        self.inputs, self.outputs = Handover(core, "MTE2", "V"), Handover(core, "V", "MTE3")
        self.expert = 0

    def process(self, rows: range) -> None:
        self.copy(self.ends.at(ALL), self.tensors.group_index.at(ALL), queue=self.mte2)
        self.core.order(self.mte2, self.core.scalar)
        for n, start in enumerate(rows[:: self.batch]):
            batch, buffer = range(start, min(start + self.batch, rows.stop)), n % BUFFERS
            self.copy_in(batch, buffer)
            self.compute(batch, buffer)
            self.copy_out(batch, buffer)
        self.inputs.close()
        self.outputs.close()

    def copy_in(self, batch: range, buffer: int) -> None:
        rows, used = slice(batch.start, batch.stop), (buffer, slice(len(batch)))
        self.inputs.allocate(buffer)
        self.copy(self.rows_in.at(used), self.tensors.x.at(rows), queue=self.mte2)
        self.inputs.enqueue(buffer)
        self.load_smoothing_row()

    def load_smoothing_row(self) -> None:
        self.core.order(self.v, self.mte2)
        self.copy(self.smooth_in, self.tensors.smooth.at(self.expert), queue=self.mte2)
        self.core.order(self.mte2, self.v)
        self.copy(self.smooth, self.smooth_in, via=widen, queue=self.v)

    def compute(self, batch: range, buffer: int) -> None:
        row, factor = self.row, self.factor.at(0)
        self.inputs.dequeue(buffer)
        self.outputs.allocate(buffer)
        for i, number in enumerate(batch):
            self.vector(row, widen, self.rows_in.at((buffer, i)))
            if self.ends.read(self.expert) <= number:
                while self.ends.read(self.expert) <= number:  # an empty group ends where it starts
                    self.expert += 1
                self.load_smoothing_row()
            self.vector(row, multiply, row, self.smooth)
            self.vector(factor, largest_magnitude, row)
            self.vector(factor, divide, 127, factor)
            self.core.order(self.v, self.core.scalar)
            multiplier = self.factor.read(0)
            self.scale_out.write((buffer, i), divide(np.float32(1), multiplier))
            self.vector(row, multiply, row, multiplier)
            self.vector(self.codes_out.at((buffer, i)), to_int8, row)
        self.outputs.enqueue(buffer)
        self.inputs.free(buffer)

    def vector(self, dst: ranks.Place, via: Callable, *sources: ranks.Place | float) -> None:
        """One instruction, behind a barrier, because nearly all depend on the one before."""
        __tracebackhide__ = True
        self.core.order(self.v, self.v)
        self.copy(dst, *sources, via=via, queue=self.v)

    def copy_out(self, batch: range, buffer: int) -> None:
        rows, used = slice(batch.start, batch.stop), (buffer, slice(len(batch)))
        self.outputs.dequeue(buffer)
        self.copy(self.tensors.codes.at(rows), self.codes_out.at(used), queue=self.mte3)
        self.copy(self.tensors.scale.at(rows), self.scale_out.at(used), queue=self.mte3)
        self.outputs.free(buffer)


def rows_of(core: ranks.Core, count: int) -> range:
    """The head cores take one row more than the tail cores."""
    tail_rows, head_cores = divmod(count, core.count)
    start = core.index * tail_rows + min(core.index, head_cores)
    return range(start, start + tail_rows + (core.index < head_cores))


def widen(row: np.ndarray) -> np.ndarray:
    return row.astype(np.float32)


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):  # a row of zeros is multiplied by infinity
        return a * b


def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return a / b


def largest_magnitude(row: np.ndarray) -> np.ndarray:
    return np.abs(row).max()


def to_int8(row: np.ndarray) -> np.ndarray:
    """The device's cast saturates, and turns NaN into 0."""
    return np.rint(np.nan_to_num(row).clip(-128, 127)).astype(np.int8)


def dynamic_quant(
    rank: ranks.Rank,
    x: np.ndarray,
    smooth: np.ndarray,
    group_index: np.ndarray,
    cores: int,
    batch: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the codes and the scales. `group_index[e]` is where the rows of expert e end."""
    tensors = Tensors(rank, x, smooth, group_index)

    def kernel(core: ranks.Core) -> None:
        Quantiser(core, rank, tensors, batch).process(rows_of(core, len(x)))

    rank.launch(kernel, cores)
    return tensors.codes.read(ALL), tensors.scale.read(ALL)


def main(rank: ranks.Rank, cores: int = 2, batch: int = 2) -> list[int]:
    """Each of two cores has three batches, so it uses a buffer again. Two groups are empty."""
    x = np.tile(np.array([1, -2, 0.5, 4], bfloat16), (11, 1))
    smooth = np.array([[expert, 1, 1, 1] for expert in range(5)], bfloat16)
    codes, _ = dynamic_quant(rank, x, smooth, np.array([0, 3, 3, 8, 11]), cores, batch)
    return codes[:, 0].tolist()


if __name__ == "__main__":
    print(ranks.run(main, 1, backend="mpi"))
