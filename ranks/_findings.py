"""What can go wrong: findings, and the exceptions that carry them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ranks._site import user_traceback
from ranks._wording import counted

Kind = Literal["race", "signal-race", "deadlock", "uninitialized", "overflow", "flag", "error"]


@dataclass(frozen=True)
class Finding:
    """One fault of a program.

    Attributes:
        kind: The rule that was broken, which is "race", "signal-race", "deadlock",
            "uninitialized", "overflow" or "flag". It is "error" if the program raised.
        message: What happened, where, and the likely fix. The first line can be read alone.
        replay: A token for `ranks.replay`. It is None on the mpi backend, and if the program is
            not deterministic.
        steps: The few steps of that token's schedule that lead to the fault, in order.
    """

    kind: Kind
    message: str
    replay: str | None = None
    steps: tuple[str, ...] = ()

    def __str__(self) -> str:
        steps = [f"  {number}. {step}" for number, step in enumerate(self.steps, 1)]
        replay = [f"  replay: {self.replay}"] if self.replay else []
        return "\n".join([f"{self.kind}: {self.message}", *steps, *replay])


@dataclass(frozen=True)
class EarlyEnd(Finding):
    """A rank has ended its test by a skip or an expected failure. `message` is the reason."""

    expected_failure: bool = False


class EndedEarlyError(Exception):
    """Ends a rank as any error does, but is reported as the `EarlyEnd` that is its argument."""


def early_end_of(error: BaseException) -> EarlyEnd | None:
    return error.args[0] if isinstance(error, EndedEarlyError) else None


@dataclass(frozen=True)
class Report:
    """The result of `check` or `replay`.

    Attributes:
        findings: The faults, in the order that they arose. Those of one kind, at the same source
            lines and on the same window or signal, are merged into one.
        schedules: The number of schedules that were run.
        exhaustive: Whether those schedules covered every distinct behaviour.
        cut_short: Why an exhaustive search stopped before it had covered them all, and what to do
            about that. Otherwise it is None.
        ranks: The number of ranks that ran. A proof says nothing of other numbers.
    """

    findings: list[Finding]
    schedules: int
    exhaustive: bool
    cut_short: str | None = None
    ranks: int | None = None

    @property
    def ok(self) -> bool:
        """Whether the search found no fault. That is a proof only if `exhaustive` is true too."""
        return not self.findings

    @property
    def coverage(self) -> str:
        """A clause for people that says what the search covered.

        It says whether this is a proof and for which ranks, or only a sample, and why an
        exhaustive search was cut short. Programs should test `exhaustive` and `cut_short` instead.
        """
        schedules = counted(self.schedules, "schedule")
        if self.exhaustive:
            ranks = counted(self.ranks, "rank") if self.ranks else "these ranks"
            return (
                f"{'proved for' if self.ok else 'covered'} every behaviour, in {schedules}, "
                f"for {ranks} and these arguments, under this memory model"
            )
        if self.cut_short:
            return (
                f"sampled {schedules}, which is not a proof: "
                f"the exhaustive search was cut short because {self.cut_short}"
            )
        return f"sampled {schedules}, which is not a proof" if self.ok else f"sampled {schedules}"

    def __str__(self) -> str:
        """Lists the findings, and then says in one line what was covered and what was found."""
        found = "no fault" if self.ok else counted(len(self.findings), "finding")
        return "\n\n".join([*map(str, self.findings), f"{self.coverage} ({found})"])


class ProtocolError(Exception):
    """A run showed faults. If the program raised an exception, that is the `__cause__`.

    Attributes:
        findings: The faults that the run showed.
    """

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = list(findings)
        super().__init__(self.findings)

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class MismatchError(ValueError):
    """The ranks asked for different windows or signals. Every rank raises this error.

    Attributes:
        names: `names[r]` is the name of the window or signal that rank r asked for.
    """

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = tuple(names)


class Timeout(TimeoutError):
    """A wait has lasted longer than its `timeout`."""


class ReplayError(ValueError):
    """A replay token does not fit the program, or the program is not deterministic."""


class SetupError(Exception):
    """This machine cannot run the job, for example for a wrong launcher or too little memory."""


def origin_of(error: BaseException) -> str:
    """Errors of one origin are one finding."""
    if isinstance(error, MismatchError):
        return "mismatch"  # one fault, though each rank raises it at a line of its own
    lines = [(frame.filename, frame.lineno) for frame in user_traceback(error)[-1:]]
    return f"{type(error).__qualname__} at {lines}"
