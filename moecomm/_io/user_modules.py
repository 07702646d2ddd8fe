"""Runs users' Python files, and keeps track of them and of the files that they import.

A file finds its neighbours as a script would, also from a function that is called later, but
`sys.path` is changed only while its top level runs.
"""

import importlib
import linecache
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from itertools import takewhile
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple


class _Source(NamedTuple):
    """A module's file, what it held when it ran, and the folders that it imports from."""

    path: Path
    content: bytes | None
    folders: list[str]


class _FromSource(SourceFileLoader):
    """Cached bytecode would hide an edit that is made within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class UserModules:
    """What was imported on users' behalf. Like `sys.modules`, it belongs to the process."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._sources: dict[str, _Source] = {}  # by module name
        self._latest: dict[Path, ModuleType] = {}
        self._starting: list[str] = []  # the folders of the file that is being run

    def load(self, path: Path, given: str, *, reuse: bool) -> ModuleType:
        """Runs the file, unless `reuse` is set and no user's file has changed since it last ran."""
        with self._lock:
            # By content, since an edit may change neither the size nor the time of a file.
            if any(_content(source.path) != source.content for source in self._sources.values()):
                self._forget({_top(name) for name in self._sources})
                self._latest.clear()
                linecache.clearcache()
            if not reuse:
                return self._run(path, given)
            if path not in self._latest:
                self._latest[path] = self._run(path, given)
            return self._latest[path]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        """Python's hook for imports. It answers only users' code, and only with their own files."""
        if path is None:
            folders = self._callers_folders()
            path = [*_not_on_path(folders), *sys.path]
        else:
            top = self._sources.get(_top(name))
            folders = top.folders if top else []
        spec = PathFinder.find_spec(name, path) if folders else None
        if spec is None:
            return None
        if "." not in name and _folder_of(spec) not in folders:
            return None
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FromSource(name, spec.loader.path)
        self._remember(name, _path_of(spec), folders)
        return spec

    def _callers_folders(self) -> list[str]:
        folders = {str(source.path): source.folders for source in list(self._sources.values())}
        callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        return next((folders[file] for file in callers if file in folders), self._starting)

    def _run(self, path: Path, given: str) -> ModuleType:
        packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
        package = ".".join(folder.name for folder in reversed(packages))
        folders = [str(path.parent)]
        if packages:
            folders.append(str(packages[-1].parent))  # from which the outermost package imports
        importlib.invalidate_caches()
        self._forget(self._namesakes(folders))
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        name = _free_name(package, path)
        loader = _FromSource(name, str(path))
        module = module_from_spec(ModuleSpec(name, loader, origin=str(path)))
        module.__file__ = str(path)
        with self._as_a_script(given, folders):
            if package:
                importlib.import_module(package)
            sys.modules[name] = module  # dataclasses and pickle look it up there
            self._remember(name, path, folders)
            try:
                exec(loader.get_code(name), vars(module))
            except BaseException:
                sys.modules.pop(name, None)
                raise
        return module

    @contextmanager
    def _as_a_script(self, given: str, folders: list[str]) -> Iterator[None]:
        added, outer = _not_on_path(folders), (sys.argv, self._starting)
        sys.path[:0] = added
        sys.argv, self._starting = [given], folders  # our flags are not the file's to parse
        try:
            yield
        finally:
            sys.argv, self._starting = outer
            for folder in added:
                with suppress(ValueError):
                    sys.path.remove(folder)

    def _remember(self, name: str, path: Path, folders: list[str]) -> None:
        self._sources[name] = _Source(path, _content(path), folders)

    def _namesakes(self, folders: list[str]) -> set[str]:
        """Modules from other folders, which would be imported in place of a file in these."""
        return {
            name
            for name, source in self._sources.items()
            if "." not in name
            and (spec := PathFinder.find_spec(name, folders))
            and _path_of(spec) != source.path
        }

    def _forget(self, tops: set[str]) -> None:
        for name in [name for name in self._sources if _top(name) in tops]:
            del self._sources[name]
            sys.modules.pop(name, None)


def _path_of(spec: ModuleSpec) -> Path:
    """The module's file, or the folder of a package that has no __init__.py."""
    return Path(spec.origin or next(iter(spec.submodule_search_locations or ())))


def _folder_of(spec: ModuleSpec) -> str:
    """Where the module or package was found."""
    path = _path_of(spec)
    return str(path.parents[1] if path.stem == "__init__" else path.parent)


def _not_on_path(folders: list[str]) -> list[str]:
    return [folder for folder in folders if folder not in sys.path]


def _free_name(package: str, path: Path) -> str:
    """The name that an import would give the file, unless another module has it."""
    name = ".".join(filter(None, [package, path.stem.replace(".", "_")]))
    while name in sys.modules or name in sys.stdlib_module_names or name == "__main__":
        name += "_"
    return name


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _top(name: str) -> str:
    return name.partition(".")[0]
