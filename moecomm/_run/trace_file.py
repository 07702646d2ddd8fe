"""`--trace FILE`, and the trace that `--report` draws.

Neither has a file until the run is over, so a run that is killed leaves none behind.
"""

import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ranks
from moecomm._errors import InputError
from moecomm._io.atomic import replacing
from moecomm._io.reading import PathLike, reason


@contextmanager
def trace_file(path: PathLike | None) -> Iterator[Path | None]:
    """Yields what to pass as `trace=`. A run that ends in a fault keeps its trace too."""
    if path is None:
        yield None
        return
    fault = None
    with replacing(path) as temporary:
        temporary.unlink()
        try:
            yield temporary
        except ranks.ProtocolError as error:
            if not temporary.exists():
                raise
            fault = error
    if fault:
        raise fault


@contextmanager
def scratch_trace() -> Iterator[Path]:
    """Yields a free name in the temporary folder, and removes whatever is written to it."""
    try:
        path = Path(tempfile.gettempdir(), f"moecomm-{secrets.token_hex(16)}.json")
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write the report's timeline to a temporary file ({reason(error)}): "
            "set TMPDIR to a folder with free space"
        ) from error
