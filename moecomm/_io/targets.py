"""Loads what `file.py:name` names, so that whatever is wrong with it is a one-line InputError."""

import inspect
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

import ranks
from moecomm._errors import InputError
from moecomm._io.reading import existing_file, reason
from moecomm._io.user_modules import UserModules

_MODULES = UserModules()


def names_a_file(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and ":" in value


def split_target(target: str) -> tuple[str, str]:
    """The file and the name. The file is not looked at."""
    file, colon, name = target.rpartition(":")
    if not (colon and file and name):
        file = file or name or "file.py"
        raise InputError(f"{target!r} must name a file and something in it, as in {file}:main")
    return file, name


def load_object(target: str, *, reuse: bool = False) -> object:
    """Imports the file, which may import its neighbours, without running its main block.

    With `reuse`, a file that was loaded that way before is run again only after an edit.
    """
    file, name = split_target(target)
    module = _import(existing_file(file).resolve(), file, reuse=reuse)
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__ and not key.startswith("_")
        ]
        fix = f"use one of {', '.join(own)}" if own else "define it at the top level"
        raise InputError(f"{file!r} has no {name!r}: {fix}")
    return getattr(module, name)


def as_program(program: object, target: str, *keywords: str) -> Callable[..., Any]:
    """What `target` names, if it can be called with a rank and these keyword arguments."""
    wanted = f"def {target.rpartition(':')[2]}({', '.join(['rank', *keywords])})"
    if inspect.isclass(program) or not callable(program):
        what = "a class" if inspect.isclass(program) else f"of type {type(program).__name__}"
        raise InputError(f"{target!r} is {what}, but it must be a function: write {wanted}")
    if _only_starts_when_called(program):
        raise InputError(
            f"{target!r} is async or a generator, so calling it would run nothing: "
            f"write a plain {wanted}, without yield"
        )
    try:
        inspect.signature(program, follow_wrapped=False).bind(None, **dict.fromkeys(keywords))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{target!r} has the wrong signature ({reason(error)}): write {wanted}, "
            "with a default for any other parameter"
        ) from None
    return program


def _only_starts_when_called(program: Callable[..., Any]) -> bool:
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    bodies = program, inspect.unwrap(program), type(program).__call__
    return any(test(body) for test in tests for body in bodies)


def _import(path: Path, given: str, *, reuse: bool) -> ModuleType:
    try:
        return _MODULES.load(path, given, reuse=reuse)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        raise InputError(f"{given!r} does not import: {_diagnosis(error, path)}") from None


def _diagnosis(error: BaseException, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    where = f" at line {lines[-1]}" if lines else ""
    if isinstance(error, SystemExit | ranks.ProtocolError):
        did = "exits" if isinstance(error, SystemExit) else "runs a faulty program"
        return f'it {did}{where}; put that under `if __name__ == "__main__":`'
    return f"{type(error).__name__}{where}: {reason(error)}; fix that first"
