"""The model's memory: what each event does to it, what the event learns, and what it races with.

An address is (owner, array, number). An event is (call, part), where a call is (thread, step).
A past is the set of all that happens before something.
"""

import itertools
from typing import NamedTuple

from tests.ranks.checker.tiny.language import SIGNALS, UNIT

NOTHING = frozenset()


class Action(NamedTuple):
    """Loads the sources, each a number or addresses, and gives the targets a value from them."""

    role: str  # load, store, free, add, set, write, or swap: an add that counts even if it is 0
    targets: tuple = ()  # of (address, its position in the source)
    sources: tuple = ()
    sums: bool = False


class Access(NamedTuple):
    address: tuple
    role: str
    value: int | None = None


class Memory:
    def __init__(self, filled, faults):
        self.filled, self.faults = filled, faults
        self.cells = {}  # address: (value, what an observer learns)
        self.accesses = {}  # event: what it touched

    def copy(self):
        twin = Memory(self.filled, self.faults)
        twin.cells, twin.accesses = self.cells.copy(), self.accesses.copy()
        return twin

    def key(self):
        return frozenset(self.cells.items()), frozenset(self.accesses.items())

    def value(self, address):
        return self.cells.get(address, (0,))[0]

    def lesson(self, address):
        return self.cells.get(address, (0, NOTHING))[1]

    def apply(self, event, action, past):
        """Returns the past of whatever follows the event."""
        touched, loaded = [], []
        for source in action.sources:
            if isinstance(source, int):
                loaded.append([source])
                continue
            loaded.append([self.value(address) for address in source])
            for address in source:
                if address[1] in SIGNALS:
                    past |= self.lesson(address)
                elif address not in self.cells and address[1] != "p" and not self.filled:
                    self.faults.add("uninitialized")
                touched.append(Access(address, "load"))
        past |= {event}
        for address, position in action.targets:
            values = [sum(map(sum, loaded))] if action.sums else loaded[0]
            touched.append(self._change(address, action.role, values[position % len(values)], past))
        self._find_races(event, touched, past)
        self.accesses[event] = tuple(touched)
        return past

    def _change(self, address, role, value, past):
        if role == "free":
            return Access(address, "store")
        if role == "store":
            self.cells[address] = value, past if address[1] == "p" else NOTHING
            return Access(address, role)
        if (role, value) == ("add", 0):
            return Access(address, "load")
        if role in ("add", "swap"):
            role, value, past = "add", self.value(address) + value, self.lesson(address) | past
        if address[1] == "s" and not 0 <= value < 256:
            self.faults.add("overflow")
            value %= 256
        self.cells[address] = value, past
        return Access(address, role, value if role == "set" else None)

    def _find_races(self, event, touched, past):
        for other, theirs in self.accesses.items():
            if other not in past and other[0] != event[0]:
                for a, b in itertools.product(touched, theirs):
                    if a.address[:2] == b.address[:2] and (_harms(a, b) or _harms(b, a)):
                        self.faults.add("signal-race" if a.address[1] in SIGNALS else "race")


def _harms(a, b):
    """Whether the first of two unordered accesses to one array is a fault against the second."""
    (_, array, here), (_, _, there) = a.address, b.address
    if here != there:
        share_a_line = array == "l" and here // UNIT == there // UNIT
        return share_a_line and a.role in ("set", "write") and b.role != "load"
    if a.role == "set":
        return b.role == "add" or (b.role == "set" and a.value != b.value)
    return a.role in ("store", "write")
