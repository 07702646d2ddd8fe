"""What a slot remembers of its updates, to explain a deadlock."""

from collections.abc import Set
from functools import lru_cache

from ranks._deadlock import SlotChange, SlotHistory
from ranks._site import Site

_REMEMBERED_CHANGES = 64

# A rank sends the same update to many peers, round after round, and their slots share one record.
_change = lru_cache(maxsize=4096)(SlotChange)


class History:
    """It keeps no operation, which would be ten times the size of what a report needs.

    Attributes:
        since_a_wait: How many updates have come since a wait on the slot last returned.
        since_a_look: Likewise, since such a wait or a read by the slot's own rank.
    """

    __slots__ = ("_changes", "since_a_look", "since_a_wait")

    def __init__(self) -> None:
        self._changes: list[SlotChange] = []  # an empty deque takes 600 bytes
        self.since_a_wait = self.since_a_look = 0

    def add(self, rank: int, verb: str, stores: bool, site: Site, before: int, after: int) -> None:
        changes = self._changes
        changes.append(_change(rank, verb, stores, site, before, after))
        if len(changes) > _REMEMBERED_CHANGES:
            del changes[0]
        self.since_a_wait += 1
        self.since_a_look += 1

    def told(self, unseen: int, senders: Set[int]) -> SlotHistory:
        """For a rank that has not seen the last `unseen` updates."""
        latest = self._changes[-unseen:] if unseen else []
        return SlotHistory(self._changes, latest, senders, complete=unseen < _REMEMBERED_CHANGES)
