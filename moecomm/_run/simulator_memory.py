"""How much memory the simulator takes to watch an exchange."""

from collections.abc import Sequence

from moecomm._protocols import PROTOCOLS, protocol_class
from moecomm._transport.spec import ExchangeSpec

# Measured, and held to real runs by tests/moecomm/run/test_memory.py.
_OPERATION_BYTES = 3000
_PLACE_BYTES = 4500
_BYTES_A_PLACE_AND_OPERATION = 0.09
_REMEMBERED_ROUNDS = 3


def simulator_bytes(spec: ExchangeSpec, nodes: Sequence[int], rounds: int) -> int:
    """It remembers recent operations, and each signal slot and each pair of ranks that talk (a
    *place*) has a bit for every one of them. So memory grows as the ranks' fourth power.
    """
    size, protocol = len(nodes), protocol_class(spec.protocol)
    tokens = size * spec.max_tokens
    pairs, channels, slots = tokens * spec.top_k, size * size, tokens
    if issubclass(protocol, PROTOCOLS["flags"]):
        slots = pairs + channels
    elif protocol.sums_by_node:
        node_count = len(set(nodes))
        channels = size * (node_count + size // node_count)
        slots += tokens * min(spec.top_k, node_count)
    # A count and a signal between any two ranks, three puts where rows go, and an update a row.
    operations = 2 * size * size + 3 * min(size * size, pairs) + pairs + slots
    operations *= min(rounds, _REMEMBERED_ROUNDS)
    place = _PLACE_BYTES + operations * _BYTES_A_PLACE_AND_OPERATION
    in_flight = pairs * spec.hidden * spec.dtype.itemsize  # a put holds a copy until it lands
    return int(operations * _OPERATION_BYTES + (channels + slots) * place + in_flight)
