"""Windows whose rows and counts carry their own flags, as in CANN's fullmesh_v2."""

import numpy as np

import ranks
from moecomm._arrays import Array, Ints, rounded_up
from moecomm._transport.mailbox import INDEX, Incoming, Outgoing, filled_rows, region_rows
from moecomm._transport.routing import Slots
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import dispatch_wire

BLOCK_BYTES = 512  # what an Ascend A3 makes visible at once
CELL_BYTES = 32

# The simulator keeps a history for each element of a polled window, so an element is a whole word.
_WORD = np.dtype("V32")
_DATA_WORDS = BLOCK_BYTES // _WORD.itemsize - 1  # the last is the flag
_DATA_BYTES = _DATA_WORDS * _WORD.itemsize
_CELL_FLAG, _CELL_COUNT = 0, 1

BLOCK_SET = np.ones(8, np.float32).view(_WORD).reshape(())
BLOCK_CLEAR = np.zeros((), _WORD)
CELL_SET = int(np.float32(1).view(INDEX))


def record_type(spec: ExchangeSpec) -> np.dtype[np.void]:
    """A row's elements, scales and origin, each on a word of its own, padded to fill its blocks."""
    wire, word = dispatch_wire(spec), _WORD.itemsize
    scales_at = rounded_up(wire.code_bytes, word)
    origin_at = scales_at + max(rounded_up(wire.scale_bytes, word), word)
    return np.dtype(
        {
            "names": ["codes", "scales", "origin"],
            "formats": [(np.uint8, (wire.code_bytes,)), (np.uint8, (wire.scale_bytes,)), INDEX],
            "offsets": [0, scales_at, origin_at],
            "itemsize": rounded_up(origin_at + word, _DATA_BYTES),
        }
    )


def blocks_a_row(spec: ExchangeSpec) -> int:
    return record_type(spec).itemsize // _DATA_BYTES


def _carried_words(spec: ExchangeSpec) -> Array:
    """[blocks, words], true for all of a row but its flags and its origin."""
    carried = np.ones((blocks_a_row(spec), _DATA_WORDS + 1), bool)
    fields = record_type(spec).fields
    assert fields
    carried[divmod(fields["origin"][1] // _WORD.itemsize, _DATA_WORDS)] = False
    carried[:, _DATA_WORDS] = False
    return carried


class BlockMailbox:
    """As `Mailbox`, but each block of a row and each count's cell holds a flag, which `put` sets.

    It orders nothing: waiting for the flags and clearing them is the protocol's job.

    Attributes:
        blocks: [rows, blocks, words]. A block's last word is its flag.
        cells: [regions, slots, int32s]. A cell begins with its flag and its slot's count.
    """

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        slots = Slots(spec, rank.size)
        self._rank = rank
        self._capacity = region_rows(spec, slots)
        self._record = record_type(spec)
        regions = 2 * rank.size
        blocks = regions * self._capacity, blocks_a_row(spec), _DATA_WORDS + 1
        cells = regions, slots.per_rank, CELL_BYTES // INDEX.itemsize
        self.blocks = rank.window(
            f"{name}.blocks",
            blocks,
            _WORD,
            fill=BLOCK_CLEAR,
            atomic_bytes=BLOCK_BYTES,
            opaque=_carried_words(spec),
        )
        self.cells = rank.window(f"{name}.cells", cells, INDEX, fill=0, atomic_bytes=BLOCK_BYTES)

    def put(self, peer: int, half: int, outgoing: Outgoing) -> None:
        """Issues the rows that go to `peer`, and their cells even if there are no rows."""
        region, span = half * self._rank.size + self._rank.id, outgoing.route.to(peer)
        if count := span.stop - span.start:
            first = region * self._capacity
            self.blocks.put(peer, slice(first, first + count), self._packed(outgoing, span))
        cells = np.zeros(self.cells.shape[1:], INDEX)
        cells[:, _CELL_FLAG], cells[:, _CELL_COUNT] = CELL_SET, outgoing.route.counts[peer]
        self.cells.put(peer, region, cells)

    def cell_flags(self, half: int) -> tuple[slice, slice, int]:
        """The index in `cells` of the flags of a half."""
        return self._regions(half), slice(None), _CELL_FLAG

    def block_flags(self, half: int) -> tuple[Ints, slice, int]:
        """The index in `blocks` of the flags of the rows that are due. The cells must be there."""
        return filled_rows(self._counts(half), half, self._capacity), slice(None), _DATA_WORDS

    def collect(self, half: int) -> Incoming:
        """Copies out the valid rows of a half. Their cells and blocks must all have landed."""
        counts = self._counts(half)
        rows = filled_rows(counts, half, self._capacity)
        records = self.blocks.read((rows, slice(None), slice(_DATA_WORDS)))
        records = records.ravel().view(self._record)
        return Incoming(
            codes=records["codes"].copy(),
            scales=records["scales"].copy(),
            sources=rows // max(self._capacity, 1) % self._rank.size,
            pairs=records["origin"].astype(np.int64),
            counts=counts.sum(axis=0),
        )

    def _packed(self, outgoing: Outgoing, span: slice) -> Array:
        rows = outgoing.rows[span]
        records = np.zeros(len(rows), self._record)
        records["codes"], records["scales"] = outgoing.codes[rows], outgoing.scales[rows]
        records["origin"] = outgoing.route.pairs[span]
        blocks = np.empty((len(rows), *self.blocks.shape[1:]), _WORD)
        blocks[..., :_DATA_WORDS] = records.view(_WORD).reshape(len(rows), -1, _DATA_WORDS)
        blocks[..., _DATA_WORDS] = BLOCK_SET
        return blocks

    def _regions(self, half: int) -> slice:
        return slice(half * self._rank.size, (half + 1) * self._rank.size)

    def _counts(self, half: int) -> Ints:
        return self.cells.read((self._regions(half), slice(None), _CELL_COUNT)).astype(np.int64)
