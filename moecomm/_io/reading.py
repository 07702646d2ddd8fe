"""Open users' files so that whatever is wrong with one becomes a one-line InputError."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the bfloat16 that safetensors asks it for)
from safetensors import safe_open

from moecomm._errors import InputError

PathLike = str | os.PathLike[str]

# The index of the largest checkpoints is some tens of megabytes.
_MAX_JSON_BYTES = 1 << 27


def reason(error: BaseException) -> str:
    """The gist of a library's error, in one short printable line."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return "".join(filter(str.isprintable, text.splitlines()[0]))[:160].rstrip(".")


def as_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark.

    All that matters in our files is ASCII, so a legacy encoding in a title or comment does no harm.
    """
    return data.decode(json.detect_encoding(data), errors="replace")


def existing_file(path: PathLike) -> Path:
    """Return the path of a regular file. Opening a pipe or a device could block for ever."""
    try:
        file = Path(path).expanduser()
        if file.is_file():
            return file
        problem = "it is not a regular file" if file.exists() else "there is no such file"
    except (OSError, RuntimeError) as error:
        problem = reason(error)
    raise InputError(f"cannot read {os.fspath(path)!r}: {problem}; check the path")


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Blame the file for errors in the block: parsers raise all sorts of types on damaged bytes."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"cannot read {str(path)!r}: {reason(error)}; check its mode") from error
    except Exception as error:
        raise InputError(
            f"{str(path)!r} is not a valid {kind} file ({reason(error)}); save or download it again"
        ) from error


@contextmanager
def open_safetensors(path: Path) -> Iterator[Any]:
    with parsing(path, "safetensors"):
        # safe_open calls every failure to open "not found", so let Python try first.
        existing_file(path).open("rb").close()
        with safe_open(path, framework="numpy") as file:
            yield file


def read_json_object(path: Path, *, max_bytes: int = _MAX_JSON_BYTES) -> dict[str, Any]:
    """Read a file that holds one JSON object, in which no key has two values."""
    with parsing(path, "JSON"):
        if not isinstance(value := read_json(path, max_bytes=max_bytes), dict):
            raise ValueError("not an object")
        return value


def read_json(path: Path, *, max_bytes: int = _MAX_JSON_BYTES) -> Any:
    with parsing(path, "JSON"):
        if existing_file(path).stat().st_size > max_bytes:
            raise InputError(
                f"{str(path)!r} is far too large, above the limit of {max_bytes >> 20} MiB; "
                "check that it is the right file"
            )
        return json.loads(as_text(path.read_bytes()), object_pairs_hook=unambiguous)


def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if value is not values[key] and value != values[key]:
                raise ValueError(f"{key!r:.40} is both {value!r:.30} and {values[key]!r:.30}")
    return values
