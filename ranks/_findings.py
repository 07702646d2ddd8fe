"""What can go wrong: findings, and the exceptions that carry them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal["race", "signal-race", "deadlock", "uninitialized", "overflow", "error"]


@dataclass(frozen=True)
class Finding:
    """One fault of a program.

    Attributes:
        kind: Which rule of the memory model was broken.
        message: What happened, where, and the likely fix. The first line stands alone.
        replay: A token for `ranks.replay`, or None on the mpi backend.
    """

    kind: Kind
    message: str
    replay: str | None = None

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class ProtocolError(Exception):
    """A run showed faults, listed in `findings`. A program's own exception is the `__cause__`."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class SetupError(Exception):
    """This machine cannot run the job as asked: a wrong launcher, or too little memory."""
