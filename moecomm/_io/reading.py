"""Open users' files so that whatever is wrong with one becomes a one-line InputError."""

import io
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


def reason(error: BaseException) -> str:
    """The gist of a library's error, in one short printable line."""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return "".join(filter(str.isprintable, text.splitlines()[0]))[:160].rstrip(".")


def as_text(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with every line ending as a newline and no byte-order mark.

    All that matters in our files is ASCII, so a legacy encoding in a title or comment does no harm.
    """
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
    return text.replace("\ufeff", "")  # files that were joined have a mark each


def read_text(path: Path, most_mib: int, fix: str = "check that it is the right file") -> str:
    """A file that is too large is refused unread, and `fix` says what to do then."""
    with parsing(path, "text"):
        if (size := existing_file(path).stat().st_size) > most_mib << 20:
            raise InputError(
                f"{str(path)!r} has {size:,} bytes, but the limit for its kind is {most_mib} MiB: "
                f"{fix}"
            )
        return as_text(path.read_bytes())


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


def read_json_object(path: Path, most_mib: int) -> dict[str, Any]:
    with parsing(path, "JSON"):
        if not isinstance(value := parsed_json(path, read_text(path, most_mib)), dict):
            raise ValueError("not an object")
        return value


def parsed_json(path: Path, text: str) -> Any:
    """The one value in a file's `text`, in which no key may have two values."""
    with parsing(path, "JSON"):
        return json.loads(text, object_pairs_hook=unambiguous)


def unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if value is not values[key] and value != values[key]:
                raise ValueError(f"{key!r:.40} is both {value!r:.30} and {values[key]!r:.30}")
    return values
