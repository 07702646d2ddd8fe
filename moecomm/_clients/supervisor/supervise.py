"""What `moecomm exec` does around a command."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from moecomm._clients.calls.whereabouts import unnoticed_death
from moecomm._clients.chips import CHIP_VARIABLE, CHIPS
from moecomm._clients.misuse import reported_findings
from moecomm._clients.settings import FOLDER_VARIABLE, JOB_PREFIX, TIMEOUT_VARIABLE
from moecomm._clients.supervisor.descendants import Descendants
from moecomm._errors import InputError, require_choice, shown

_STAND_INS = Path(__file__).parents[1] / "stand-ins"
_SECONDS_AFTER_A_FINDING = 5.0
_SECONDS_BETWEEN_CHECKS = 0.1
_LONGEST_TIMEOUT = 10**6
_LONGEST_TEMPORARY_PATH = 50  # multiprocessing puts sockets there, whose paths must be short
_KILLED_BY = 128  # a shell's status is this plus the signal's number


class Outcome(NamedTuple):
    """`status` is the command's, as a shell gives it."""

    status: int
    findings: list[str]


def supervise(command: Sequence[str], chip: str, timeout: object) -> Outcome:
    """Returns once the command's processes and temporary files are gone."""
    _require_usable(command, chip, timeout)
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_PATH else "/tmp"
    with _noting_signals() as signals, tempfile.TemporaryDirectory("", "moecomm-", parent) as name:
        folder = Path(name).absolute()
        processes = _start(command, _environment(folder, chip, timeout))
        try:
            _watch(processes, folder, signals)
            findings = reported_findings(folder)  # later ones would only say that we ended a rank
        finally:
            processes.end()
        status = -signals[0] if signals else processes.command.wait()
        if status and not (findings or signals):
            findings = list(filter(None, map(unnoticed_death, folder.glob(f"{JOB_PREFIX}*"))))
        return Outcome(status if status >= 0 else _KILLED_BY - status, findings)


def _require_usable(command: Sequence[str], chip: str, timeout: object) -> None:
    require_choice("chip", chip, CHIPS)
    if not (isinstance(timeout, int | float) and 0 < timeout <= _LONGEST_TIMEOUT):
        raise InputError(
            f"timeout is {shown(timeout)}, but it must be a number of seconds, "
            f"above 0 and at most {_LONGEST_TIMEOUT:,}"
        )
    if not command:
        raise InputError("there is no command to run: give one, as in moecomm exec pytest")
    if not find_spec("torch"):
        raise InputError(
            "moecomm exec needs torch, which is not installed: install moecomm's extra 'torch', "
            f"or run {sys.executable} -m pip install torch"
        )


def _environment(folder: Path, chip: str, timeout: object) -> dict[str, str]:
    path = filter(None, (str(_STAND_INS), os.environ.get("PYTHONPATH")))
    return os.environ | {
        FOLDER_VARIABLE: str(folder),
        CHIP_VARIABLE: chip,
        TIMEOUT_VARIABLE: str(timeout),
        "PYTHONPATH": os.pathsep.join(path),
        "TMPDIR": str(folder),  # torch's launchers leave files there, above all when they are ended
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
    }


def _start(command: Sequence[str], environment: dict[str, str]) -> Descendants:
    try:
        return Descendants(command, environment)
    except OSError as error:
        missing = isinstance(error, FileNotFoundError)
        problem = "was not found" if missing else f"cannot be run ({error.strerror})"
        raise InputError(
            f"the command {command[0]!r} {problem}: give a program on PATH or its path, "
            "as in moecomm exec python test.py"
        ) from None


def _watch(processes: Descendants, folder: Path, signals: list[int]) -> None:
    """Until the command ends, a signal comes, or the time after a finding is up."""
    deadline = None
    while processes.command_runs() and not signals:
        if deadline is None and reported_findings(folder):
            deadline = time.monotonic() + _SECONDS_AFTER_A_FINDING
        if deadline is not None and time.monotonic() > deadline:
            return
        time.sleep(_SECONDS_BETWEEN_CHECKS)


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """They raise nothing, so that a second Ctrl-C cannot cut the cleaning short."""
    noted: list[int] = []
    with ExitStack() as handlers:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                before = signal.signal(number, lambda number, frame: noted.append(number))
                handlers.callback(signal.signal, number, before)
        yield noted
