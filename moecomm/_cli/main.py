"""The entry point: runs a subcommand, and turns its errors into one line and an exit status."""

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
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    try:
        status = _run_command(argv)
        sys.stdout.flush()
    except InputError as error:
        return _fail(str(error), BAD_INPUT)
    except KeyboardInterrupt:
        return _fail("interrupted", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or exit flushes again
        return PIPE_CLOSED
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
    if launcher and launcher.rank:
        time.sleep(1)  # a launcher ends the job at the first exit, and rank 0 has yet to speak
    else:
        print(f"{label}{message}", file=sys.stderr)
    return status
