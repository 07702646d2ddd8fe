"""What each verb does. The rest of the simulator asks this table, and so meets no unknown verb."""

from dataclasses import dataclass
from typing import Literal

# A replay token's digest holds the length of each name, so none may change.
# fmt: off
Verb = Literal[
    "put", "load", "store",
    "add", "set", "fetch_add", "compare_swap", "read", "write", "wait", "wait_any",
    "fence", "quiet", "stall", "sync", "allocate",
]
# fmt: on


@dataclass(frozen=True, slots=True)
class Meaning:
    """What the operations of one verb do.

    Attributes:
        on: The kind of memory that they touch, if any.
        lands_later: The call only issues them, and they take effect in a step of their own.
        reads: They tell their caller something about memory, so a loop can poll with them.
        writes: How they change memory: by storing a value, by adding one, or by swapping one in.
        observes: Their caller comes after the updates that made the value that they see.
        blocks_until: What they wait for: a condition on memory, the landing of operations in
            flight, or the arrival of the other members of a collective.
    """

    on: Literal["window", "signal"] | None = None
    lands_later: bool = False
    reads: bool = False
    writes: Literal["store", "add", "swap"] | None = None
    observes: bool = False
    blocks_until: Literal["condition", "landed", "gathered"] | None = None


MEANINGS: dict[Verb, Meaning] = {
    "put": Meaning("window", lands_later=True, writes="store"),
    "load": Meaning("window", reads=True),
    "store": Meaning("window", writes="store"),
    "add": Meaning("signal", lands_later=True, writes="add"),
    "set": Meaning("signal", lands_later=True, writes="store"),
    "fetch_add": Meaning("signal", reads=True, writes="add", observes=True),
    "compare_swap": Meaning("signal", reads=True, writes="swap", observes=True),
    "read": Meaning("signal", reads=True, observes=True),
    "write": Meaning("signal", writes="store"),
    "wait": Meaning("signal", reads=True, observes=True, blocks_until="condition"),
    "wait_any": Meaning("signal", reads=True, observes=True, blocks_until="condition"),
    "fence": Meaning(),
    "quiet": Meaning(blocks_until="landed"),
    "stall": Meaning(blocks_until="landed"),  # too much is in flight; this orders nothing
    "sync": Meaning(blocks_until="gathered"),
    "allocate": Meaning(blocks_until="gathered"),
}
