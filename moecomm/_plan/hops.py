"""The bytes that each built-in protocol puts, counted without running it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Ints, block_sizes
from moecomm._protocols import protocol_class
from moecomm._transport.mailbox import INDEX
from moecomm._transport.relay import Relays, label_type
from moecomm._transport.routing import NO_EXPERT, Slots
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import Wire


@dataclass(frozen=True, eq=False)
class Hops:
    """One round. A hop is [ranks, ranks] bytes from row to column, and waits for the one before.

    Attributes:
        rows: [ranks, ranks], the (token, expert) pairs of each rank whose expert is on each rank.
    """

    rows: Ints
    dispatch: tuple[Ints, ...]
    combine: tuple[Ints, ...]


def count_hops(spec: ExchangeSpec, expert_ids: Ints, nodes: Sequence[int]) -> Hops:
    """`expert_ids` is [tokens, top_k] over all ranks, the first of which take one token more."""
    size, slots = len(nodes), Slots(spec, len(nodes))
    wire, result_bytes = (
        Wire(spec.quant, spec.hidden, spec.dtype),
        spec.hidden * spec.dtype.itemsize,
    )
    senders = np.repeat(np.arange(size), block_sizes(len(expert_ids), size))[:, None]
    active = expert_ids != NO_EXPERT
    receivers = np.where(active, slots.place(expert_ids, senders) // slots.per_rank, -1)
    rows = _tally(senders, receivers, (size, size))
    # Each row has its origin, and every peer gets a count for each slot, with or without rows.
    mail = rows * (wire.code_bytes + wire.scale_bytes + INDEX.itemsize)
    mail += slots.per_rank * INDEX.itemsize
    if not protocol_class(spec.protocol).sums_by_node:
        return Hops(rows, dispatch=(mail,), combine=(rows.T * result_bytes,))

    relays = Relays(nodes)
    visited = _distinct(np.where(active, relays.node_of[receivers], -1))
    tokens = _tally(senders, visited, relays.of.shape)
    crossing = tokens * (wire.code_bytes + label_type(spec).itemsize) + INDEX.itemsize
    at_home = np.equal.outer(nodes, nodes)
    return Hops(
        rows,
        # A rank serves its own node while its tokens cross to the others.
        dispatch=(
            np.where(at_home, mail, _to_relays(crossing, relays)),
            _from_relays(np.where(at_home, 0, mail), relays),
        ),
        combine=(
            _from_relays(rows, relays).T * result_bytes,
            _to_relays(tokens, relays).T * result_bytes,
        ),
    )


def _tally(senders: Ints, targets: Ints, shape: tuple[int, ...]) -> Ints:
    """How often each sender names each target. A target of -1 is none."""
    cells = (senders * shape[1] + targets)[targets >= 0]
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def _distinct(values: Ints) -> Ints:
    """Each row's values, with -1 in place of repeats."""
    ordered = np.sort(values, axis=1)
    return np.where(np.diff(ordered, axis=1, prepend=-1) != 0, ordered, -1)


def _to_relays(by_node: Ints, relays: Relays) -> Ints:
    """From [source, node] to [source, its relay on that node]."""
    matrix = np.zeros((len(by_node), len(by_node)), np.int64)
    np.put_along_axis(matrix, relays.of, by_node, axis=1)
    return matrix


def _from_relays(by_source: Ints, relays: Relays) -> Ints:
    """From [source, receiver] to [the source's relay on the receiver's node, receiver]."""
    matrix = np.zeros_like(by_source)
    np.add.at(matrix, (relays.of[:, relays.node_of], np.arange(len(matrix))), by_source)
    return matrix
