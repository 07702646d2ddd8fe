"""The entry point: runs a subcommand, and turns its errors into one line and an exit status."""

import io
import os
import sys
import time
from collections.abc import Sequence
from importlib import import_module

from moecomm._cli.parser import build_parser
from moecomm._errors import InputError
from moecomm._shadowing import ShadowedError, require_own_packages

FINE, FAULT, BAD_INPUT, INTERRUPTED, PIPE_CLOSED = 0, 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    try:
        require_own_packages()
    except ShadowedError as error:
        # `ranks.launcher` would know, but `ranks` may be the very thing that is hidden.
        rank = os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or "0"
        return _speak(f"error: {error}", BAD_INPUT, is_leader=rank == "0")
    sys.stdout = sys.stdout or io.StringIO()  # None if the caller closed it
    try:
        status = _run_command(argv)
        sys.stdout.flush()
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or exit would try to flush again
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        return _fail(f"{error}: make room, or check the path", BAD_INPUT)
    return status


def _run_command(argv: Sequence[str] | None) -> int:
    parser = build_parser()
    options = parser.parse_args(argv)
    if not options.command:
        parser.print_help()
        return FINE

    import ranks

    try:
        return int(import_module(f"moecomm._cli.{options.command}").main(options))
    except ranks.SetupError as error:
        raise InputError(error) from None
    except MemoryError:
        raise InputError("this machine ran out of memory: use fewer tokens or ranks") from None
    except ranks.ProtocolError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        return _fail(str(error), FAULT, label="")


def _fail(message: str, status: int, label: str = "error: ") -> int:
    import ranks

    launcher = ranks.launcher()
    return _speak(f"{label}{message}", status, is_leader=not (launcher and launcher.rank))


def _speak(message: str, status: int, *, is_leader: bool) -> int:
    if is_leader:
        print(message, file=sys.stderr)
    else:
        time.sleep(1)  # a launcher ends the job at the first exit, and rank 0 has yet to speak
    return status
