"""Who is running: a rank's own program, or one of its cores. Pipes and scratch belong to a core."""

from typing import NamedTuple


class Thread:
    """One thread of control on a rank.

    Attributes:
        core: Its index in its launch, or None for the rank's own program.
        phase: The names of the phases that it is in, joined by "/".
        ended: Whether it is a core that has returned, raised or been abandoned.
    """

    def __init__(self, core: int | None = None, phase: str = "") -> None:
        self.core = core
        self.phase = phase
        self.ended = False

    def require_ownership(self, owner: "Thread", what: str) -> None:
        if owner is self:
            return
        if owner.ended:
            raise RuntimeError(
                f"{what} was used after core {owner.core} returned, but it lasts only as long as "
                "its core: make it anew in each kernel, and keep results in a window"
            )
        raise RuntimeError(
            f"{what} belongs to core {owner.core}, but another core used it: let each core make "
            "its own, and share data through a window"
        )


class Pipe:
    """A queue of one core, which `Core.pipe` makes. It can be passed as any `queue=`.

    Attributes:
        name: The name that it was made with, such as "MTE2".
    """

    def __init__(self, owner: Thread, name: str, *, is_scalar: bool = False) -> None:
        self.name = name
        self._owner = owner
        self._is_scalar = is_scalar

    def __repr__(self) -> str:
        return f"Pipe({self.name!r} of core {self._owner.core})"


Queue = int | Pipe


class Flag(NamedTuple):
    """A core's flag. A pipe of None is the core itself, and `order` uses an `id` of None."""

    src: Pipe | None
    dst: Pipe | None
    id: int | None

    @property
    def ends(self) -> tuple[str, str]:
        """The names of `src` and `dst`."""
        return self.src.name if self.src else "scalar", self.dst.name if self.dst else "scalar"

    def __str__(self) -> str:
        """As the arguments of a call."""
        ends = [pipe.name if pipe else "core.scalar" for pipe in (self.src, self.dst)]
        return ", ".join([*ends, f"id={self.id}"] if self.id else ends)
