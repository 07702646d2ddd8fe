"""The entry point: runs a subcommand, and turns its errors into one line and an exit status."""

import os
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from moecomm._cli.parser import build_parser
from moecomm._cli.status import BAD_INPUT, FAULT, FINE, INTERRUPTED, PIPE_CLOSED
from moecomm._cli.streams import mend_streams, visible, visible_line
from moecomm._errors import InputError, as_flag
from moecomm._shadowing import ShadowedError, require_own_packages

_WRITTEN = ("output", "trace", "report", "csv", "save_placement")
_NO_WORKING_FOLDER = "the working folder has been deleted: change to one that exists"


def main(argv: Sequence[str] | None = None) -> int:
    mend_streams()
    try:
        require_own_packages()
    except ShadowedError as error:
        sys.path.insert(0, str(Path(__file__).parents[2]))  # for our own `ranks.launcher`
        return _refuse(str(error))
    try:
        status = _run_command(argv)
        sys.stdout.flush()
    except InputError as error:
        return _refuse(str(error))
    except KeyboardInterrupt:
        return _fail("error: interrupted", INTERRUPTED)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or exit would try to flush again
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        if isinstance(error, FileNotFoundError) and _working_folder_is_gone():
            return _refuse(_NO_WORKING_FOLDER)
        return _refuse(f"{error}: free some disk space, or check the path")
    return status


def _run_command(argv: Sequence[str] | None) -> int:
    parser = build_parser()
    options = parser.parse_args(argv)
    if not options.command:
        parser.print_help()
        return FINE
    if options.command == "exec":  # it only watches, so it need not wait for NumPy
        return int(import_module("moecomm._cli.exec").main(options))

    # Set before NumPy loads. Without it, each idle BLAS thread spins for a tenth of a second.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

    import ranks
    from moecomm._api.stages import blaming_the_input
    from moecomm._io.distinct import require_apart_from_standard_output

    require_apart_from_standard_output(
        (as_flag(name), getattr(options, name, None)) for name in _WRITTEN
    )
    try:
        with blaming_the_input():
            return int(import_module(f"moecomm._cli.{options.command}").main(options))
    except ranks.ProtocolError as error:
        return _fail(str(error), FAULT)
    except InputError as error:
        if _working_folder_is_gone():  # so no relative path could have worked
            raise InputError(f"{error}; {_NO_WORKING_FOLDER}") from None
        raise


def _working_folder_is_gone() -> bool:
    try:
        Path.cwd()
    except FileNotFoundError:
        return True
    return False


def _refuse(message: str) -> int:
    return _fail(f"error: {visible_line(message)}", BAD_INPUT)


def _fail(message: str, status: int) -> int:
    from moecomm._io.rank_zero import is_rank_zero

    if is_rank_zero():
        print(visible(message), file=sys.stderr)
    else:
        time.sleep(1)  # a launcher ends the job at the first exit, and rank 0 has yet to speak
    return status
