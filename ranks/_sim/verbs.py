"""What each verb does. The rest of the simulator asks this table, and so meets no unknown verb."""

from dataclasses import dataclass
from typing import Literal

# A replay token's digest holds the length of each name, so none may change.
# fmt: off
Verb = Literal[
    "put", "copy", "copy_signal", "load", "store", "poll", "wait_data", "free",
    "add", "set", "fetch_add", "compare_swap", "read", "write", "wait", "wait_any",
    "fence", "quiet", "stall", "set_flag", "wait_flag", "sync", "allocate", "idle", "timeout",
    "start", "return", "abort", "join", "delay", "work",
]
# fmt: on


@dataclass(frozen=True, slots=True)
class Meaning:
    """What the operations of one verb do.

    Attributes:
        on: The kind of memory that they touch, if any.
        is_step: A scheduler chooses when they happen. The others happen at their call, since they
            change no memory and never block.
        lands_later: The call only issues them, and they take effect in a step of their own.
        reads: They tell their caller something about memory, so a loop can poll with them.
        writes: How they change memory: by storing a value, by adding one, or by swapping one in.
        observes: Their caller comes after the updates that made the value that they see.
        blocks_until: What they wait for: a condition on memory, the landing of operations in
            flight, or the arrival of the other members of a collective.
    """

    on: Literal["window", "signal"] | None = None
    is_step: bool = True
    lands_later: bool = False
    reads: bool = False
    writes: Literal["store", "add", "swap"] | None = None
    observes: bool = False
    blocks_until: Literal["condition", "landed", "gathered"] | None = None


MEANINGS: dict[Verb, Meaning] = {
    "put": Meaning("window", lands_later=True, writes="store"),
    "copy": Meaning("window", lands_later=True, writes="store"),
    "copy_signal": Meaning("window", lands_later=True, reads=True, writes="store", observes=True),
    "load": Meaning("window", reads=True),
    "store": Meaning("window", writes="store"),
    "poll": Meaning("window", reads=True, observes=True),
    "wait_data": Meaning("window", reads=True, observes=True, blocks_until="condition"),
    "free": Meaning("window", is_step=False, writes="store"),  # of scratch, when its core ends
    "add": Meaning("signal", lands_later=True, writes="add"),
    "set": Meaning("signal", lands_later=True, writes="store"),
    "fetch_add": Meaning("signal", reads=True, writes="add", observes=True),
    "compare_swap": Meaning("signal", reads=True, writes="swap", observes=True),
    "read": Meaning("signal", reads=True, observes=True),
    "write": Meaning("signal", writes="store"),
    "wait": Meaning("signal", reads=True, observes=True, blocks_until="condition"),
    "wait_any": Meaning("signal", reads=True, observes=True, blocks_until="condition"),
    "fence": Meaning(is_step=False),
    "quiet": Meaning(blocks_until="landed"),  # also a flag to the core itself, and a drain
    "stall": Meaning(blocks_until="landed"),  # as a quiet, but it orders nothing
    "set_flag": Meaning(is_step=False),
    "wait_flag": Meaning(is_step=False),
    "sync": Meaning(blocks_until="gathered"),  # of a team's ranks, or of a launch's cores
    "allocate": Meaning(blocks_until="gathered"),  # a window, a signal or a team
    "idle": Meaning(blocks_until="condition"),
    "timeout": Meaning(),
    "start": Meaning(),  # a core's first step
    "return": Meaning(is_step=False),
    "abort": Meaning(),  # a core's exception ends the other cores
    "join": Meaning(),  # a launch returns
    # Only a timed run has these two.
    "delay": Meaning(),  # a core computes, or waits for a peer's answer
    "work": Meaning(lands_later=True),  # a pipe computes
}
