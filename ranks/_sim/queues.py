"""The order in which the memory model lets operations land.

This is the one place that knows what a fence, a quiet or a flag covers. It puts each operation in a
batch and behind others, and the checker and the search read their order from that.
"""

from collections.abc import Callable, Iterable, Sequence

from ranks._sim.operation import Batch, Operation

# Stands for the rank written to, in a copy from another rank. No fence covers one or holds it back.
FROM_AFAR = -1

# Gives one batch that lands when all of these have, or None if there are none.
Join = Callable[[Iterable[Batch | None]], Batch | None]


class Lanes:
    """What an actor knows to have been issued on a queue since its last `quiet` of it.

    A fence orders by the rank that is written to, so there is a lane for each.
    """

    def __init__(self, join: Join) -> None:
        self._join = join
        self._open: dict[int, Batch] = {}  # not fenced, and still taking operations
        self._closed: dict[int, Batch] = {}  # not fenced, but others may wait for it as it is
        self._fenced: dict[int, Batch] = {}
        self.gate: Batch | None = None  # the flags that a pipe has waited for

    def ahead_of(self, lane: int) -> tuple[Batch, ...]:
        """What must land before an operation that is issued now."""
        fenced = self._fenced.get(lane)
        ahead = (fenced,) if fenced else ()
        return (*ahead, self.gate) if self.gate else ahead

    def batch_for(self, lane: int) -> Batch:
        return self._open.get(lane) or self._open.setdefault(lane, Batch())

    def include(self, lane: int, batch: Batch, *, fenced: bool = False) -> None:
        """Adds a batch that will not grow, such as one that another core has issued."""
        batches = self._fenced if fenced else self._closed
        batches[lane] = self._join([batches.get(lane), batch]) or batch

    def fence(self) -> dict[int, Batch]:
        """Returns what is newly fenced. An open batch stands for those that it lands after."""
        fenced, self._open = self._open, {}
        if FROM_AFAR in fenced:
            self._open[FROM_AFAR] = fenced.pop(FROM_AFAR)
        for lane in sorted(self._closed.keys() - {FROM_AFAR}) if self._closed else ():
            closed = self._closed.pop(lane)
            fenced[lane] = self._join([self._fenced.get(lane), closed, fenced.get(lane)]) or closed
        self._fenced |= fenced
        return fenced

    def everything(self) -> list[Batch]:
        batches = [*self._fenced.values(), *self._closed.values(), *self._open.values()]
        return [*batches, self.gate] if self.gate else batches

    def set_flag(self) -> Batch | None:
        self._close()
        return self._join(self.everything())

    def wait_flag(self, flag: Batch | None) -> None:
        self.gate = self._join([self.gate, flag])

    def for_a_core(self) -> "Lanes":
        self._close()
        lanes = Lanes(self._join)
        lanes._closed, lanes._fenced = dict(self._closed), dict(self._fenced)
        return lanes

    def _close(self) -> None:
        while self._open:
            self.include(*self._open.popitem())


def hold_back(waiter: Operation | Batch, behind: Iterable[Batch]) -> None:
    for batch in behind:
        if batch.obstacles:
            if batch.waiters:
                batch.waiters.append(waiter)
            else:
                batch.waiters = [waiter]
            waiter.obstacles += 1


def land(operation: Operation) -> Sequence[Operation]:
    """Takes an operation out of its batch, and returns those that nothing holds back any more."""
    batch = operation.batch
    del operation.batch
    batch.obstacles -= 1
    if batch.obstacles or not batch.waiters:
        return ()
    released: list[Operation] = []
    relieved, batch.waiters = batch.waiters, None
    for each in relieved:  # the list grows on the way, as joined batches land in turn
        each.obstacles -= 1
        if each.obstacles:
            continue
        if isinstance(each, Batch):
            relieved += each.waiters or ()
            each.waiters = None
        else:
            released.append(each)
    return released
