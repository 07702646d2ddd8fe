"""The order in which the memory model lets operations land.

This is the one place that knows what a fence or a quiet covers. It puts each operation in a batch
and behind others, and the checker and the search read their order from that.
"""

from ranks._sim.operation import Batch, Operation


class Queue:
    """What an actor has issued on one queue since its last `quiet`, by the rank written to."""

    def __init__(self) -> None:
        self._unfenced: dict[int, Batch] = {}
        self._fenced: dict[int, Batch] = {}

    def ahead_of(self, peer: int) -> tuple[Batch, ...]:
        """What must land before an operation to `peer` that is issued now."""
        fenced = self._fenced.get(peer)
        return (fenced,) if fenced else ()

    def batch_for(self, peer: int) -> Batch:
        return self._unfenced.get(peer) or self._unfenced.setdefault(peer, Batch())

    def fence(self) -> None:
        """A peer's latest batch stands for those before it, which it lands after."""
        self._fenced |= self._unfenced
        self._unfenced.clear()

    def everything(self) -> list[Batch]:
        return [*self._fenced.values(), *self._unfenced.values()]


def hold_back(operation: Operation) -> None:
    """Makes an operation wait for the batches that it is behind."""
    for batch in operation.behind:
        if batch.obstacles:
            batch.waiters.append(operation)
            operation.obstacles += 1


def land(operation: Operation) -> list[Operation]:
    """Takes an operation out of its batch, and returns those that nothing holds back any more."""
    batch = operation.batch
    del operation.batch
    batch.obstacles -= 1
    if batch.obstacles:
        return []
    waiters, batch.waiters = batch.waiters, []
    for waiter in waiters:
        waiter.obstacles -= 1
    return [waiter for waiter in waiters if not waiter.obstacles]
