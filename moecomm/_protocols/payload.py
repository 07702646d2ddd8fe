"""Arrival by flags inside the data: dispatch needs no signal and no fence."""

import numpy as np

import ranks
from moecomm._arrays import Array, Floats
from moecomm._protocols.base import OPTIONAL_FIELDS, Protocol
from moecomm._protocols.traffic import BlockTraffic
from moecomm._transport.blocks import BLOCK_CLEAR, BLOCK_SET, CELL_SET, BlockMailbox
from moecomm._transport.mailbox import Incoming, Outgoing, Results
from moecomm._transport.spec import ExchangeSpec


class Payload(Protocol):
    """Each 512-byte block of a row lands at once, and ends in a flag. So does each count's cell.

    Nothing orders the cells and the blocks: the receiver learns from the cells which blocks are
    due, and waits for every one of them. It alternates between two halves, for the same reason as
    `Counter`. Combine is that of `Flags`, as on the device.
    """

    serves = tuple(OPTIONAL_FIELDS)
    _traffic = BlockTraffic

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        super().__init__(rank, spec, name)
        self.mailbox = BlockMailbox(rank, spec, name)
        self.results = Results(rank, spec, name)
        self.returned = rank.signal(f"{name}.returned", spec.max_tokens * spec.terms)

    @property
    def half(self) -> int:
        return self.round % 2

    def send_dispatch(self, outgoing: Outgoing) -> None:
        for peer in range(self.rank.size):
            self.mailbox.put(peer, self.half, outgoing)

    def receive_dispatch(self) -> Incoming:
        cell_flags = self.mailbox.cell_flags(self.half)
        self.mailbox.cells.wait(cell_flags, "==", CELL_SET)
        self.mailbox.cells.write(cell_flags, 0)
        block_flags = self.mailbox.block_flags(self.half)
        self.mailbox.blocks.wait(block_flags, "==", BLOCK_SET)
        self.mailbox.blocks.write(block_flags, BLOCK_CLEAR)
        return self.mailbox.collect(self.half)

    def send_combine(self, y: Array, incoming: Incoming) -> None:
        self.results.put(y, incoming)
        self.rank.fence()
        for source, rows in incoming.by_source():
            self.returned.set(source, incoming.pairs[rows], 1)

    def receive_combine(self, outgoing: Outgoing, weights: Floats, shared: Array | None) -> Array:
        flags = np.flatnonzero(outgoing.route.active)
        self.returned.wait(flags, "==", 1)
        self.returned.write(flags, 0)
        return self.results.sum(outgoing, weights, shared)
