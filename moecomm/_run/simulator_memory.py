"""How much memory the simulator takes to watch an exchange."""

from collections.abc import Sequence

from moecomm._protocols.lookup import allocations_of, traffic_of
from moecomm._transport.spec import ExchangeSpec
from moecomm._transport.wire import combine_wire

# Measured, and held to real runs by tests/moecomm/run/test_memory.py.
_OPERATION_BYTES = 1600
_SLOT_BYTES = 2500
_BLOCK_BYTES = 3300  # each lands as an operation of its own
_BYTES_A_SET_AND_OPERATION = 0.5
_SLOTS_A_SET = 64
_REMEMBERED_ROUNDS = 3
_REMEMBERED_ROUNDS_OF_BLOCKS = 8
_CHANGE_BYTES = 50  # each slot keeps a record of its last updates, to explain a deadlock
_REMEMBERED_CHANGES = 64
_POLLED_ELEMENT_BYTES = 25  # its number, its history and its last store


def simulator_bytes(spec: ExchangeSpec, nodes: Sequence[int], rounds: int, exchanges: int) -> int:
    """It remembers the operations of the last few rounds, and so grows as the ranks' square.

    Each rank also has a set with a bit for each of those operations, as has each group of slots.
    """
    size, traffic = len(nodes), traffic_of(spec, nodes)
    pairs, slots = size * spec.max_tokens * traffic.rows_a_token, traffic.signals
    # A count and a signal between any two ranks, three puts where rows go, and an update a row.
    channels = exchanges * size * size
    operations = 2 * channels + 3 * min(channels, pairs) + pairs + slots
    recent = min(rounds, _REMEMBERED_ROUNDS)
    blocks = pairs * traffic.blocks_a_row * min(rounds, _REMEMBERED_ROUNDS_OF_BLOCKS)
    records = recent * (operations * _OPERATION_BYTES + slots * _SLOT_BYTES) + blocks * _BLOCK_BYTES
    set_bytes = (recent * operations + blocks) * _BYTES_A_SET_AND_OPERATION
    sets = (size + slots // _SLOTS_A_SET) * set_bytes
    in_flight = pairs * combine_wire(spec).row_bytes  # a put holds a copy until it lands
    changes = slots * min(rounds, _REMEMBERED_CHANGES) * _CHANGE_BYTES
    polled = size * allocations_of(spec, nodes).polled_elements * _POLLED_ELEMENT_BYTES
    return int(records + sets + changes + in_flight + polled)
