"""Mistakes of a program that show only as it runs, in the same words on every backend."""

from collections.abc import Sequence
from typing import Protocol

from ranks._backend import Team
from ranks._findings import MismatchError


class Request(Protocol):
    """An allocation, or as much of one as another process has told. Its `str` is the call."""

    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> object: ...


def require_agreement(team: Team, requests: Sequence[Request]) -> None:
    """Raises unless every member, in order, asked for the same thing."""
    for rank, request in zip(team.members, requests, strict=True):
        if request.identity != requests[0].identity:
            raise MismatchError(
                f"rank {team.members[0]} calls {requests[0]} but rank {rank} calls {request}: "
                "every rank must make the same allocations, in the same order",
                [each.name for each in requests],
            )


def require_one_order(orders: dict[int, tuple[int, ...]]) -> None:
    """Raises unless all who make a team listed its members alike. `orders` is by rank."""
    (first, expected), *others = sorted(orders.items())
    for rank, members in others:
        if members != expected:
            raise MismatchError(
                f"rank {first} makes a team of ranks {list(expected)} but rank {rank} of ranks "
                f"{list(members)}: list the members in the same order on each of them"
            )


def syncs_overlap(rank: int, first: int | None, second: int | None) -> RuntimeError:
    return RuntimeError(
        f"cores {first} and {second} of rank {rank} both call sync or barrier on one team, and "
        "neither call comes before the other: let one core call it, between two core.sync()"
    )


def changed_on_loan(window: str) -> RuntimeError:
    return RuntimeError(
        f"rows of window {window!r} changed while they were borrowed: "
        "use read() for a copy, or leave the block before they are written"
    )
