"""A run is one stream of events. The checker, the search and the tracer each listen to it."""

from ranks._sim.operation import Operation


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

    def prolonged(self) -> None:
        """Every poller has had its thousand polls, but the run goes on, as some were updates."""
