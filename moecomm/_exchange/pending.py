"""The second half of a call that has been started."""

from collections.abc import Callable
from typing import Generic, TypeVar

from moecomm._errors import InputError

Result = TypeVar("Result")


class Pending(Generic[Result]):
    """What `Exchange.start_dispatch` and `start_combine` return. Its rows are on their way."""

    def __init__(self, rank_id: int, call: str, receive: Callable[[], Result]) -> None:
        self._rank_id = rank_id
        self._call = call
        self._receive: Callable[[], Result] | None = receive

    def finish(self) -> Result:
        """Waits for the other ranks, and returns what `dispatch` or `combine` would have.

        Raises:
            InputError: It has been finished before.
        """
        if self._receive is None:
            raise InputError(
                f"rank {self._rank_id}: this {self._call} is already finished, but each start has "
                "one finish: keep what the first finish() returned"
            )
        result = self._receive()
        self._receive = None
        return result
