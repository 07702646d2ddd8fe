"""What counts as a crash: anything but a prompt result or the parser's own one-line error."""

import time
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

MOST_SECONDS = 1
LONGEST_MESSAGE = 1000


class Crash(NamedTuple):
    """Crashes of one `kind` most likely have one cause."""

    kind: str
    detail: str


def crash_of(read, own_error):
    start = time.process_time()
    # Recorded and not raised, or a parser could pass them off as its own error.
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            read()
        except Exception as error:
            if fault := fault_of(error, own_error):
                last = traceback.extract_tb(error.__traceback__)[-1]
                return Crash(f"{fault} at {Path(last.filename).name}:{last.lineno}", str(error))
    if warned:
        return Crash(warned[0].category.__name__, str(warned[0].message))
    if (seconds := time.process_time() - start) > MOST_SECONDS:
        return Crash("slow", f"{seconds:.1f} s")
    return None


def fault_of(error, own_error):
    if not isinstance(error, own_error):
        return type(error).__name__
    if isinstance(error.__context__, MemoryError):
        return "a huge allocation"
    if not str(error).isprintable() or len(str(error)) > LONGEST_MESSAGE:
        return "more than a line"
    return None
