"""Messages of any length between all ranks, through one ring of bytes for each pair.

A sender counts the bytes that it has put into a ring, and the receiver counts those that it has
taken out. The difference is the room in use, so neither count is ever reset.
"""

from collections import deque

import numpy as np

import ranks

_LENGTH_BYTES = 8  # in front of each message
_BYTES_A_RANK = 1 << 24
_LEAST_CAPACITY = 1 << 18


class Rings:
    """Making one is collective. Bytes move only while a rank is in `move`."""

    def __init__(self, rank: ranks.Rank, capacity: int | None = None) -> None:
        self._rank = rank
        self._capacity = capacity or max(_BYTES_A_RANK // rank.size, _LEAST_CAPACITY)
        self._rings = rank.window("rings", (rank.size, self._capacity), np.uint8)
        # What each peer has put into its ring here, and then what it has taken from ours there.
        self._counts = rank.signal("counts", 2 * rank.size, np.int64)
        self._seen = np.zeros(2 * rank.size, np.int64)
        self._sent = [0] * rank.size
        self._unsent: list[deque[memoryview]] = [deque() for _ in range(rank.size)]
        self._unparsed = [bytearray() for _ in range(rank.size)]

    def post(self, peer: int, message: bytes) -> None:
        framed = len(message).to_bytes(_LENGTH_BYTES, "little") + message
        self._unsent[peer].append(memoryview(framed))

    def has_sent(self, peer: int) -> bool:
        """Whether the peer can get all that was posted to it, with no more help from this rank."""
        return not self._unsent[peer]

    def move(self) -> list[tuple[int, bytearray]]:
        """Sends what fits, and gives each message that is now whole, with its source."""
        size, before = self._rank.size, self._seen
        self._seen = self._counts.read(slice(None))
        for peer in range(size):
            self._send(peer, taken=int(self._seen[size + peer]))
        messages = []
        for peer in np.flatnonzero(self._seen[:size] != before[:size]).tolist():
            self._receive(peer, int(before[peer]), int(self._seen[peer]))
            messages += [(peer, message) for message in _whole_messages(self._unparsed[peer])]
        return messages

    def wait(self) -> None:
        """Blocks until `move` has something new to do."""
        self._counts.wait_any(slice(None), "!=", self._seen)

    def _send(self, peer: int, taken: int) -> None:
        unsent, first = self._unsent[peer], self._sent[peer]
        while unsent and (span := self._span(self._sent[peer], taken + self._capacity)):
            part, rest = unsent[0][: len(span)], unsent.popleft()[len(span) :]
            if rest:
                unsent.appendleft(rest)
            place = self._rank.id, slice(span.start, span.start + len(part))
            self._rings.put(peer, place, np.frombuffer(part, np.uint8))
            self._sent[peer] += len(part)
        if self._sent[peer] > first:
            self._rank.fence()
            self._counts.add(peer, self._rank.id, self._sent[peer] - first)

    def _receive(self, peer: int, first: int, end: int) -> None:
        position = first
        while span := self._span(position, end):
            self._unparsed[peer] += self._rings.read((peer, slice(span.start, span.stop))).data
            position += len(span)
        self._counts.add(peer, self._rank.size + self._rank.id, end - first)

    def _span(self, position: int, end: int) -> range:
        """Where the bytes from `position` to `end` lie in a ring, as far as it does not wrap."""
        start = position % self._capacity
        return range(start, min(start + end - position, self._capacity))


def _whole_messages(unparsed: bytearray) -> list[bytearray]:
    """Cuts them off the front."""
    messages: list[bytearray] = []
    while True:
        end = _LENGTH_BYTES + int.from_bytes(unparsed[:_LENGTH_BYTES], "little")
        if len(unparsed) < end:
            return messages
        messages.append(unparsed[_LENGTH_BYTES:end])
        del unparsed[:end]
