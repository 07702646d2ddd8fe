"""A run is one stream of events. The checker, the search and the tracer each listen to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from ranks._sim.operation import Batch, Operation


class Listener:
    def issued(self, operation: Operation) -> None:
        """An operation that lands later has left its actor."""

    def blocked(self, operations: list[Operation]) -> None:
        """An actor has stopped until these operations have happened."""

    def happened(self, operation: Operation) -> None:
        """An operation has landed or has been carried out."""

    def still_reading(self, load: Operation) -> None:
        """A `borrow` has lasted until here, and ends without a step of its own."""

    def gathered(self, operations: list[Operation]) -> None:
        """Every member has reached a collective call. Each then happens on its own."""

    def cancelled(self, operations: list[Operation]) -> None:
        """These will never happen, since their wait has timed out or their core is abandoned."""

    def joined(self, batch: Batch, parts: Sequence[Batch]) -> None:
        """A new batch stands for these others, none of which will grow."""

    def handed_over(self, sources: Sequence[int], targets: Sequence[int]) -> None:
        """All that some actors have done comes before all that others do next, as in a launch."""

    def prolonged(self) -> None:
        """Every poller has had its thousand polls, but the run goes on, as some were updates."""


def listening_for(event: str, listeners: Sequence[Listener]) -> list[Callable[..., None]]:
    """The methods of that name which do anything."""
    idle = getattr(Listener, event)
    return [getattr(each, event) for each in listeners if getattr(type(each), event) is not idle]


class Ordering(ABC):
    """Happens-before, which the checker works out. A few of the model's rules depend on it."""

    @abstractmethod
    def mark(self, operation: Operation) -> object:
        """Names the point that the operation's actor has reached, for as long as that is kept."""

    @abstractmethod
    def mark_landing(self, operation: Operation) -> object:
        """Likewise names the landing of an operation that is in flight."""

    @abstractmethod
    def knows(self, actor: int, mark: object) -> bool:
        """Whether that point happens before the actor's next step."""

    @abstractmethod
    def last_known(self, marks: Sequence[object]) -> set[object]:
        """Of one actor's marks in order, those that anyone might know of without the next."""
