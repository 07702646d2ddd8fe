"""The two halves of a low-latency buffer, which calls take in turn, and the misuse of them."""

from collections.abc import Callable

import torch

from moecomm._clients.misuse import MisuseError, misuse, with_client_line
from moecomm._clients.tensors import unwritten
from moecomm._plan.libraries.deepep_sizes import combine_row_bytes

Shape = tuple[int, int, int]  # local experts, rows for each, and hidden


class Halves:
    """`rank` is the job's number for this rank, which findings give."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self._next = 0
        self._awaiting_hook: dict[int, str] = {}
        self._send_rows: dict[int, torch.Tensor] = {}
        self._normal_call: str | None = None

    def take(self, operation: str) -> int:
        half = self._next
        if self._normal_call:
            raise self.finding(
                f"{with_client_line(operation)} after {self._normal_call} in normal mode, on a "
                "Buffer that has not been cleaned since",
                "call clean_low_latency_buffer on every rank in between, as DeepEP requires",
            )
        if holder := self._awaiting_hook.get(half):
            hooks = (
                f"the hooks of {holder} and {other} are"
                if (other := self._awaiting_hook.get(1 - half))
                else f"the hook of {holder}, two calls earlier, is"
            )
            raise self.finding(
                f"{with_client_line(operation)} while {hooks} outstanding",
                "a Buffer has two halves, which calls take in turn: call each hook before the "
                "second low-latency call after its own",
            )
        self._next = 1 - half
        return half

    def hook(self, half: int, operation: str, finish: Callable[[], None]) -> Callable[[], None]:
        """Keeps the half until the hook that it returns has called `finish`."""
        call = self._awaiting_hook[half] = with_client_line(operation)
        unfinished = [finish]

        def hook() -> None:
            if not unfinished:
                raise self.finding(
                    with_client_line(f"the hook of {call} a second time"), "call each hook once"
                )
            del self._awaiting_hook[half]
            unfinished.pop()()

        return hook

    def note_normal_call(self, operation: str) -> None:
        self._normal_call = with_client_line(operation)

    def clean(self) -> None:
        if holder := next(iter(self._awaiting_hook.values()), None):
            raise self.finding(
                f"{with_client_line('clean_low_latency_buffer')} while the hook of {holder} is "
                "outstanding",
                "call the hook first, since cleaning erases the signals that it waits for",
            )
        self._normal_call = None

    def next_send_rows(self, shape: Shape) -> torch.Tensor:
        """The same memory each time for one half, with a gap after each row as on a device."""
        rows = self._send_rows.get(self._next)
        if rows is None or rows.shape != shape:
            spaced = unwritten((*shape[:2], combine_row_bytes(shape[2]) // 2), torch.bfloat16)
            rows = self._send_rows[self._next] = spaced[..., : shape[2]]
        return rows.detach()

    def filled_send_rows(self, shape: Shape) -> torch.Tensor:
        """For the next call, which has zero_copy."""
        rows = self._send_rows.get(self._next)
        if rows is None or rows.shape != shape:
            raise self.finding(
                f"{with_client_line('low_latency_combine')} with zero_copy, but has put no rows "
                "in the half that this call sends",
                "fill get_next_low_latency_combine_buffer(handle), with no other low-latency "
                "call between that and the combine",
            )
        return rows

    def finding(self, call: str, fix: str) -> MisuseError:
        return misuse(f"misuse: rank {self._rank} calls {call}\n  fix: {fix}")
