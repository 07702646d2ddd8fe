"""How much memory the simulator takes to watch an exchange."""

from collections.abc import Sequence

from moecomm._protocols.lookup import allocations_of, traffic_of
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import combine_wire

# Measured, and held to real runs by tests/moecomm/run/test_memory.py.
_OPERATION_BYTES = 3000
_PLACE_BYTES = 4500
_BYTES_A_PLACE_AND_OPERATION = 0.09
_REMEMBERED_ROUNDS = 4
_REMEMBERED_ROUNDS_OF_BLOCKS = 8
_CHANGE_BYTES = 900  # each slot keeps its last updates, to explain a deadlock
_REMEMBERED_CHANGES = 64
_POLLED_ELEMENT_BYTES = 25  # its number, its history and its last store


def simulator_bytes(spec: ExchangeSpec, nodes: Sequence[int], rounds: int, exchanges: int) -> int:
    """It remembers recent operations, and each signal slot and each pair of ranks that talk (a
    *place*) has a bit for every one of them. So memory grows as the ranks' fourth power.
    """
    size, traffic = len(nodes), traffic_of(spec, nodes)
    pairs, slots = size * spec.max_tokens * traffic.rows_a_token, traffic.signals
    # A count and a signal between any two ranks, three puts where rows go, and an update a row.
    channels = exchanges * size * size
    operations = 2 * channels + 3 * min(channels, pairs) + pairs + slots
    operations *= min(rounds, _REMEMBERED_ROUNDS)
    blocks = pairs * traffic.blocks_a_row  # each lands as an operation of its own
    operations += blocks * min(rounds, _REMEMBERED_ROUNDS_OF_BLOCKS)
    bits = operations * _BYTES_A_PLACE_AND_OPERATION
    in_flight = pairs * combine_wire(spec).row_bytes  # a put holds a copy until it lands
    changes = slots * min(rounds, _REMEMBERED_CHANGES) * _CHANGE_BYTES
    records = operations * _OPERATION_BYTES + (traffic.channels + slots) * (_PLACE_BYTES + bits)
    polled = size * allocations_of(spec, nodes).polled_elements * _POLLED_ELEMENT_BYTES
    polled += blocks * min(rounds, 2) * int(bits)  # the last store to each block of both halves
    return int(records + changes + in_flight + polled)
