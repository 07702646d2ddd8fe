"""How each rank ended, in a form that can travel, and the verdict on the whole job."""

import contextlib
import pickle
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cloudpickle

from ranks._findings import Finding, ProtocolError, SetupError, early_end_of, origin_of
from ranks._trace.timeline import Track
from ranks._wording import raised


@dataclass(frozen=True)
class _Ended:
    rank: int
    track: Track | None = field(default=None, kw_only=True)  # if the run is traced


@dataclass(frozen=True)
class Returned(_Ended):
    pickled: bytes


@dataclass(frozen=True)
class Raised(_Ended):
    pickled: bytes
    finding: Finding
    origin: str  # errors of one origin are one finding
    when: float


@dataclass(frozen=True)
class Blocked(_Ended):
    message: str  # after a deadlock, the report on all ranks


Outcome = Returned | Raised | Blocked


def of_result(rank: int, result: object) -> Outcome:
    try:
        return Returned(rank, _dumps(result))
    except Exception as error:
        return of_error(rank, _cannot_travel(rank, error))


def of_error(rank: int, error: BaseException) -> Raised:
    finding = early_end_of(error) or Finding("error", raised(rank, error))
    return Raised(rank, _dump_error(error), finding, origin_of(error), time.time())


def conclude(outcomes: Sequence[Outcome]) -> list[Any]:
    """The results in rank order, or the exception that the job ends with."""
    if errors := [outcome for outcome in outcomes if isinstance(outcome, Raised)]:
        raise _failure(errors)
    if blocked := [outcome for outcome in outcomes if isinstance(outcome, Blocked)]:
        raise ProtocolError([Finding("deadlock", blocked[0].message)])
    return [_load_result(outcome) for outcome in outcomes if isinstance(outcome, Returned)]


def _failure(errors: list[Raised]) -> BaseException:
    by_origin: dict[str, list[Raised]] = {}
    for error in sorted(errors, key=lambda error: error.when):
        by_origin.setdefault(error.origin, []).append(error)
    # The lowest rank speaks for each group, so that the message does not depend on timing.
    speakers = [min(group, key=lambda error: error.rank) for group in by_origin.values()]
    try:
        cause: BaseException = pickle.loads(speakers[0].pickled)
    except Exception:  # its class exists only on that rank
        cause = RuntimeError(speakers[0].finding.message)
    if isinstance(cause, SetupError | KeyboardInterrupt):
        return cause
    failure = ProtocolError([speaker.finding for speaker in speakers])
    failure.__cause__ = cause
    return failure


def _load_result(outcome: Returned) -> Any:
    try:
        return pickle.loads(outcome.pickled)
    except Exception as error:
        cause = _cannot_travel(outcome.rank, error)
        raise ProtocolError([Finding("error", str(cause))]) from cause


def _cannot_travel(rank: int, error: Exception) -> TypeError:
    return TypeError(
        f"rank {rank}'s result cannot be pickled and read back ({error}): "
        "return plain data, such as arrays, numbers and dataclasses"
    )


def _dumps(value: object) -> bytes:
    # By name where possible: under a launcher, every process has its own copy of the script's
    # classes, and cloudpickle would make strangers of them.
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return bytes(cloudpickle.dumps(value))


def _dump_error(error: BaseException) -> bytes:
    """The most faithful form of an exception that survives the trip."""
    state = {name: value for name, value in vars(error).items() if _survives(value)}
    forms = (
        error,
        _Parts(type(error), error.args, state),
        _Parts(type(error), (str(error),), state),
    )
    for form in forms:
        with contextlib.suppress(Exception):
            pickled = _dumps(form)
            if str(pickle.loads(pickled)) == str(error):
                return pickled
    return _dumps(error if _survives(error) else RuntimeError(f"{type(error).__name__}: {error}"))


def _survives(value: object) -> bool:
    try:
        pickle.loads(_dumps(value))
    except Exception:
        return False
    return True


@dataclass(frozen=True)
class _Parts:
    """Unpickles as an exception without calling `__init__`, which may not accept `args`."""

    kind: type[BaseException]
    args: tuple[Any, ...]
    state: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, (self.kind, self.args, self.state)


def _assemble(
    kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]
) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(state)
    return error
