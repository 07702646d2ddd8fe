"""Loads what `file.py:name` names, so that whatever is wrong with it is a one-line InputError."""

import inspect
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

import ranks
from moecomm._errors import InputError
from moecomm._files.reading import existing_file, reason


def load_object(target: str) -> object:
    """Imports the file, with its folder on Python's path and without running its main block."""
    file, colon, name = target.rpartition(":")
    if not (colon and file and name):
        file = file or name or "file.py"
        raise InputError(f"{target!r} must name a file and something in it, as in {file}:main")
    module = _import(existing_file(file).resolve(), file)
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


def _import(path: Path, given: str) -> ModuleType:
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    package = ".".join(folder.name for folder in reversed(packages))
    for folder in (*(outermost.parent for outermost in packages[-1:]), path.parent):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    module = module_from_spec(ModuleSpec(_free_name(package, path), None, origin=str(path)))
    module.__file__ = str(path)
    arguments, sys.argv = sys.argv, [given]  # our flags are not the file's to parse
    try:
        if package:
            import_module(package)
        sys.modules[module.__name__] = module  # dataclasses and pickle look it up there
        # From source: cached bytecode can miss an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        sys.modules.pop(module.__name__, None)
        raise InputError(f"{given!r} does not import: {_diagnosis(error, path)}") from None
    finally:
        sys.argv = arguments
    return module


def _free_name(package: str, path: Path) -> str:
    """The name that an import would give the file, unless another module has it."""
    name = ".".join(filter(None, [package, path.stem.replace(".", "_")]))
    while name in sys.modules or name in sys.stdlib_module_names or name == "__main__":
        name += "_"
    return name


def _diagnosis(error: BaseException, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    where = f" at line {lines[-1]}" if lines else ""
    if isinstance(error, SystemExit | ranks.ProtocolError):
        did = "exits" if isinstance(error, SystemExit) else "runs a faulty program"
        return f'it {did}{where}; put that under `if __name__ == "__main__":`'
    return f"{type(error).__name__}{where}: {reason(error)}; fix that first"
