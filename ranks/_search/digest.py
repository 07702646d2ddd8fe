"""A hash of all that the ranks did in a run. Replay tokens hold it, so it may never change."""

from ranks._sim.listener import Listener
from ranks._sim.operation import Operation

_FACTOR, _MODULUS = 40_503, 16_777_213


class Digest(Listener):
    """Leaves out source lines, so that a token outlives a new comment."""

    def __init__(self) -> None:
        self.value = 0
        self._complete = False

    def prolonged(self) -> None:
        self._complete = True  # the first release's runs ended here, and its tokens must still fit

    def blocked(self, operations: list[Operation]) -> None:
        if self._complete:
            return
        for operation in operations:  # a wait that never ends must count too
            for slot, _, wanted in operation.conditions:
                mixed = 31 * slot.index + wanted
                self.value = (self.value * _FACTOR + mixed) % _MODULUS

    def happened(self, operation: Operation) -> None:
        if self._complete:
            return
        (actor, number), peer = operation.key, operation.peer
        mixed = ((actor * 31 + number) * 31 + peer) * 31 + len(operation.verb)
        if operation.does.on == "window":
            rows = operation.region.rows
            mixed += 961 * operation.region.size + (rows.start if type(rows) is slice else 0)
        elif peer >= 0:
            mixed += 961 * (operation.value + 31 * operation.before) + operation.slot.index
        self.value = (self.value * _FACTOR + mixed) % _MODULUS
