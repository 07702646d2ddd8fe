"""Happens-before, exactly.

Landings are unordered even within one rank, so a vector clock cannot hold them. Instead each
event gets a bit, and what is known to have come before a point is a Python int: joining is `|`.
Bits that nothing will ask about again are reclaimed, so the ints stay small in any length of run.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_

from ranks._sim.state import Operation, Slot

_FEWEST_BITS = 1024

Past = int


def precedes(operation: Operation, past: Past) -> bool:
    return bool(past >> operation.event & 1)


class _Queue:
    """What one rank has issued on one queue since its last `quiet`, by peer."""

    def __init__(self) -> None:
        self.fenced: defaultdict[int, Past] = defaultdict(int)
        self.unfenced: defaultdict[int, Past] = defaultdict(int)


class Order:
    def __init__(self, size: int) -> None:
        self._known = [0] * size
        self._queues: list[defaultdict[int | None, _Queue]] = [
            defaultdict(_Queue) for _ in range(size)
        ]
        # In two parts, because the large one is then shared by all that a rank issues in a row.
        self._in_flight: dict[Operation, tuple[Past, Past]] = {}
        self._published: dict[Slot, Past] = {}
        self._after_sync: dict[Operation, Past] = {}
        self._bits = _FEWEST_BITS
        self.free_bits = list(reversed(range(self._bits)))

    def issue(self, operation: Operation) -> Past:
        """Returns all that will precede the landing, which is settled from now on."""
        known, queue = self._known[operation.rank], self._queues[operation.rank][operation.queue]
        queue.unfenced[operation.peer] |= self._new_bit(operation)
        ahead = queue.fenced[operation.peer]
        if operation.carrier:
            ahead |= self._in_flight[operation.carrier][1] | 1 << operation.carrier.event
        self._in_flight[operation] = known, ahead
        return known | ahead

    def land(self, operation: Operation) -> Past:
        known, ahead = self._in_flight.pop(operation)
        return known | ahead

    def act(self, operation: Operation) -> Past:
        """Records an access that its rank makes at once, and returns all that precedes it."""
        past = self._known[operation.rank]
        self._known[operation.rank] |= self._new_bit(operation)
        return past

    def observe(self, rank: int, slot: Slot) -> None:
        self._known[rank] |= self._published.get(slot, 0)

    def publish(self, update: Operation, past: Past) -> None:
        """An observer of the slot sees its last `set` or `write`, and every update since."""
        earlier = 0 if update.verb in ("set", "write") else self._published.get(update.slot, 0)
        self._published[update.slot] = earlier | past | 1 << update.event

    def fence(self, operation: Operation) -> None:
        queue = self._queues[operation.rank][operation.queue]
        for peer, issued in queue.unfenced.items():
            queue.fenced[peer] |= issued
        queue.unfenced.clear()

    def quiet(self, operation: Operation) -> None:
        rank, queues = operation.rank, self._queues[operation.rank]
        for number in list(queues) if operation.queue is None else [operation.queue]:
            if queue := queues.pop(number, None):
                issued = [*queue.fenced.values(), *queue.unfenced.values()]
                self._known[rank] = reduce(or_, issued, self._known[rank])

    def gather(self, syncs: list[Operation]) -> None:
        self._after_sync |= dict.fromkeys(syncs, reduce(or_, self._known))

    def leave_sync(self, operation: Operation) -> None:
        self._known[operation.rank] = self._after_sync.pop(operation)

    def keep_only(self, remembered: Iterable[Operation], effort: int) -> None:
        """Reclaims every other bit, and makes enough free to repay the `effort` of looking."""
        live = {operation.event for operation in (*remembered, *self._in_flight)}
        self._bits = max(self._bits, 2 * len(live), effort)
        self.free_bits = [bit for bit in reversed(range(self._bits)) if bit not in live]
        mask = int("".join("01"[bit in live] for bit in reversed(range(self._bits))), 2)
        masked: dict[int, tuple[Past, Past]] = {}

        def trim(past: Past) -> Past:  # by identity, so that what was shared stays shared
            if id(past) not in masked:
                masked[id(past)] = past, past & mask
            return masked[id(past)][1]

        self._known = [trim(past) for past in self._known]
        self._in_flight = {op: (trim(a), trim(b)) for op, (a, b) in self._in_flight.items()}
        self._published = {slot: trim(past) for slot, past in self._published.items()}
        self._after_sync = {sync: trim(past) for sync, past in self._after_sync.items()}
        for queue in (queue for queues in self._queues for queue in queues.values()):
            for by_peer in (queue.fenced, queue.unfenced):
                by_peer.update({peer: trim(past) for peer, past in by_peer.items()})

    def _new_bit(self, operation: Operation) -> int:
        operation.event = self.free_bits.pop()
        return 1 << operation.event
