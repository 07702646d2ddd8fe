"""`--trace FILE`"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import ranks
from moecomm._cli.leader import is_leader
from moecomm._files.atomic import replacing


@contextmanager
def trace_file(path: str | None) -> Iterator[Path | None]:
    """Yields what to pass as `trace=`. A run that ends in a fault keeps its trace too."""
    if path is None:
        yield None
    elif not is_leader():  # every rank must record, but only one may replace the file
        with TemporaryDirectory() as folder:
            yield Path(folder, "trace.json")
    else:
        fault = None
        with replacing(path) as temporary:
            try:
                yield temporary
            except ranks.ProtocolError as error:
                if not temporary.stat().st_size:
                    raise
                fault = error
        if fault:
            raise fault
