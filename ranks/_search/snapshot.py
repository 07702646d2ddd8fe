"""The values that some code can reach by the names that it uses, in a form that compares.

Only what is known is accepted. Any other object may keep state in C, as an iterator, a clock or a
random generator does, and so can never be shown unchanged.
"""

import builtins
import contextlib
import hashlib
import inspect
import math
import operator
import time
import types
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic

import numpy as np

from ranks._core import Core
from ranks._place import Place
from ranks._rank import Rank
from ranks._signal import Signal
from ranks._threads import Pipe
from ranks._window import Window

_UNSET = object()
_HANDLES = (Rank, Window, Signal, Core, Pipe)  # two may differ in what no name shows
_IMMUTABLE = (bool, int, float, complex, str, bytes, range, slice, type(None), type(...))
_MAPPINGS = (OrderedDict, defaultdict, dict)
_COLLECTIONS = (list, tuple, set, frozenset, deque, bytearray)
_MUTABLE = (dict, list, set, deque, bytearray)
_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
_PLAIN_CLASSES = {
    object,
    type,
    Generic,
    types.SimpleNamespace,
    *_IMMUTABLE,
    *_MAPPINGS,
    *_COLLECTIONS,
}
_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_KEPT_IN_C = (types.MemberDescriptorType, types.GetSetDescriptorType)  # as `__slots__` are
# These keep nothing: they find their value in the instance.
_FIELDS = (types.MemberDescriptorType, type(vars(namedtuple("Pair", "first"))["first"]))
# An iterator that one of these makes either ends within the lap, or is found in a variable.
_STATELESS_BUILTINS = (
    "abs all any bin callable chr divmod enumerate filter format hasattr hex isinstance issubclass "
    "iter len map max min next ord pow print repr reversed round sorted sum super zip"
)
_STATELESS = (
    time.sleep,
    types.GenericAlias,
    *(getattr(builtins, name) for name in _STATELESS_BUILTINS.split()),
)
_STATELESS_MODULES = (math.__name__, operator.add.__module__)
# These lead only to a class, which a snapshot describes anyway.
_HARMLESS_SPECIAL_NAMES = ("__class__", "__init__", "__name__", "__new__")


class UnprovenError(Exception):
    """Why a polling loop cannot be shown to repeat itself, as a clause about "it"."""


@dataclass
class Names:
    """What some instructions name. Dicts keep the order, so that messages do not vary."""

    variables: defaultdict[types.CodeType, dict[str, None]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    globals: dict[tuple[int, str], dict[str, Any]] = field(default_factory=dict)
    attributes: dict[str, None] = field(default_factory=dict)

    def add_variables(self, code: types.CodeType, names: Iterable[str]) -> None:
        self.variables[code] |= dict.fromkeys(names)

    def include(self, other: "Names") -> bool:
        """Adds another's names, and says whether any was new."""
        before = self._count()
        for code, names in other.variables.items():
            self.add_variables(code, names)
        self.globals |= other.globals
        self.attributes |= other.attributes
        return self._count() > before

    def _count(self) -> int:
        variables = sum(len(names) + 1 for names in self.variables.values())
        return variables + len(self.globals) + len(self.attributes)

    def add_global(self, namespace: dict[str, Any], name: str) -> None:
        self.globals[id(namespace), name] = namespace

    def add_attribute(self, name: str) -> None:
        if _is_special(name) and name not in _HARMLESS_SPECIAL_NAMES:
            raise UnprovenError(f"it uses {name!r}, which can reach anything")
        self.attributes[name] = None


class Snapshot:
    """The named variables of `frames` and globals, with all that the named attributes lead to.

    Attributes:
        has_mutables: Whether it holds a list, an array or the like, which a mere call can change.
    """

    def __init__(self, names: Names, frames: list[types.FrameType]) -> None:
        self.has_mutables = False
        self._names = names
        self._functions = {frame.f_code for frame in frames}
        # Each object is described once, and kept so that no other can take its id.
        self._met: dict[int, tuple[int, object]] = {}
        self._values: list[tuple[str, object]] = []
        for name, value in self._roots(frames):
            try:
                self._values.append((name, self._frozen(value, name)))
            except RecursionError:
                raise UnprovenError(f"it uses {name!r}, which is nested too deeply") from None
        self._require_every_closure()

    def require_same_as(self, earlier: "Snapshot") -> None:
        for now, before in zip(self._values, earlier._values, strict=True):
            if now != before:
                raise UnprovenError(f"it changes {now[0]!r} from turn to turn")

    def _require_every_closure(self) -> None:
        """A function that ran was either met here, or made by another that ran."""
        made = {
            each
            for code in self._names.variables
            for each in code.co_consts
            if inspect.iscode(each)
        }
        for code, names in self._names.variables.items():
            if (
                names.keys() & set(code.co_freevars) - {"__class__"}
                and code not in self._functions | made
            ):
                raise UnprovenError(f"it calls {code.co_name!r} by a way that cannot be followed")

    def _roots(self, frames: list[types.FrameType]) -> Iterator[tuple[str, object]]:
        for frame in frames:
            variables = frame.f_locals
            for name in self._names.variables.get(frame.f_code, ()):
                yield name, variables.get(name, _UNSET)
        for (_, name), namespace in self._names.globals.items():
            yield name, namespace.get(name, vars(builtins).get(name, _UNSET))

    def _frozen(self, value: Any, name: str) -> object:
        """`name` is how the code reaches `value`, for the message if that cannot be seen into."""
        kind = type(value)
        if value is _UNSET:
            return None
        if kind in _IMMUTABLE:
            return kind, hex(value) if kind is int else repr(value)  # long ints have no repr
        if issubclass(kind, np.generic) and kind is not np.void:
            return kind, value.tobytes()
        if id(value) in self._met:
            return self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value
        if kind in _FIELDS or _is_stateless(value):
            return "same", id(value)
        if kind in (np.ndarray, np.void) and not value.dtype.hasobject:
            self.has_mutables = True
            base = self._frozen(value.base, name) if "base" in self._names.attributes else None
            return str(value.dtype), value.shape, hashlib.blake2b(value.tobytes()).digest(), base
        self.has_mutables |= issubclass(kind, _MUTABLE)
        identity, parts = self._parts(value, name)
        return identity, tuple((label, self._frozen(part, label)) for label, part in parts)

    def _parts(self, value: Any, name: str) -> tuple[object, list[tuple[str, object]]]:
        """What kind of thing `value` is, and the values in it."""
        kind = type(value)
        if kind is types.FunctionType:
            self._functions.add(value.__code__)
            return id(value.__code__), [*self._captured(value), *self._named(vars(value))]
        if kind is Place:  # a turn may make it anew
            return value._identity(), []
        if kind is types.ModuleType:
            return id(value), self._of_module(value)
        if issubclass(kind, type):
            if _is_transparent(value):
                return id(value), [*self._of_class(value), (name, kind)]
        elif (wrapped := _wrapped(value)) is not None:
            parts = [*((name, part) for part in wrapped), *self._of_instance(value)]
            return (kind, getattr(value, "__name__", "")), parts
        elif _is_transparent(kind):
            items = [(name, item) for item in _items(value)]
            identity = id(value) if kind in _HANDLES else kind
            return identity, [*items, *self._of_instance(value), (name, kind)]
        raise UnprovenError(f"it uses {name!r}, whose state cannot be seen")

    def _named(self, namespace: Any) -> list[tuple[str, object]]:
        return [(name, namespace[name]) for name in self._names.attributes if name in namespace]

    def _captured(self, function: types.FunctionType) -> Iterator[tuple[str, object]]:
        """The defaults and the closure, as far as the function's code names them."""
        code, defaults = function.__code__, function.__defaults__ or ()
        parameters = code.co_varnames[: code.co_argcount]
        captured = dict(zip(reversed(parameters), reversed(defaults), strict=False))
        captured |= function.__kwdefaults__ or {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                captured[name] = cell.cell_contents
        # A decorator of contextlib's is not followed, so all that it holds may be used.
        is_followed = code.co_filename != contextlib.__file__
        for name in self._names.variables.get(code, {}) if is_followed else captured:
            yield name, captured.get(name, _UNSET)

    def _of_module(self, module: types.ModuleType) -> list[tuple[str, object]]:
        hook = [("__getattr__", vars(module).get("__getattr__", _UNSET))]
        return self._named(vars(module)) + ([] if _is_numpy(module.__name__) else hook)

    def _of_class(self, cls: type) -> Iterator[tuple[str, object]]:
        """Special methods are called without being named."""
        for base in cls.__mro__:
            if not _is_plain_builtin(base):
                yield from self._named(vars(base))
                for name, member in vars(base).items():
                    if _is_special(name) and _is_method(member):
                        yield name, member

    def _of_instance(self, instance: object) -> Iterator[tuple[str, object]]:
        # Code that is not followed may use any attribute, without our seeing its name.
        is_followed = not any(_is_trusted(base.__module__) for base in type(instance).__mro__)
        with contextlib.suppress(AttributeError):
            attributes = object.__getattribute__(instance, "__dict__")
            yield from self._named(attributes) if is_followed else attributes.items()
        for base in type(instance).__mro__:
            for name, member in self._named(vars(base)) if is_followed else vars(base).items():
                if isinstance(member, _KEPT_IN_C) and not _is_special(name):
                    with contextlib.suppress(AttributeError):
                        yield name, member.__get__(instance)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_method(member: object) -> bool:
    is_descriptor = hasattr(type(member), "__get__")
    return callable(member) or (is_descriptor and type(member) is not types.GetSetDescriptorType)


def _is_numpy(module: object) -> bool:
    parts = module.split(".") if isinstance(module, str) else []
    return parts[:1] == ["numpy"] and "random" not in parts


def _is_trusted(module: str) -> bool:
    return module == contextlib.__name__ or _is_numpy(module)


def _is_stateless(value: Any) -> bool:
    kind = type(value)
    if any(value is each for each in _STATELESS) or issubclass(kind, np.dtype):
        return True
    if kind is np.ufunc:  # NumPy's own, and not one that wraps a user's function
        return vars(np).get(value.__name__) is value
    if issubclass(kind, type):
        is_numpys = value is np.ndarray or issubclass(value, np.number | np.bool_)
        return _is_plain_builtin(value) or is_numpys
    if kind in _C_METHODS:
        return _is_plain_builtin(value.__objclass__)
    if kind is types.BuiltinFunctionType and value.__module__ in _STATELESS_MODULES:
        return True
    is_function = kind in (types.FunctionType, types.BuiltinFunctionType, type(np.all))
    return is_function and _is_numpy(value.__module__)


def _is_plain_builtin(cls: type) -> bool:
    is_error = issubclass(cls, BaseException) and cls.__module__ == "builtins"
    return cls in _PLAIN_CLASSES or is_error


def _is_transparent(cls: type) -> bool:
    """Whether instances hold nothing but their items and attributes."""
    return all(_is_plain_builtin(base) or _is_written_in_python(base) for base in cls.__mro__)


def _is_written_in_python(cls: type) -> bool:
    return cls.__module__ != "builtins" and not any(
        type(member) in _C_METHODS and member.__objclass__ is cls for member in vars(cls).values()
    )


def _wrapped(value: Any) -> tuple[object, ...] | None:
    """What a method or another thin wrapper holds, or None if `value` is no such thing."""
    kind = type(value)
    if kind is types.MethodType:
        return value.__func__, value.__self__
    if kind is types.BuiltinMethodType and not isinstance(value.__self__, types.ModuleType | None):
        return (value.__self__,)
    if kind is partial:
        return value.func, value.args, value.keywords
    if kind in _VIEWS:
        return tuple(value.mapping.items())
    if kind is property:
        return value.fget, value.fset, value.fdel
    if kind in (staticmethod, classmethod):
        return (value.__func__,)
    return None


def _items(value: Any) -> list[object]:
    """By the built-in class's own methods, since a subclass's could run or hide anything."""
    kind = type(value)
    for base in _IMMUTABLE:
        if issubclass(kind, base):
            return [base.__repr__(value)]  # type: ignore[call-arg]
    if issubclass(kind, dict):
        mapping: Any = OrderedDict if issubclass(kind, OrderedDict) else dict
        factory = value.default_factory if issubclass(kind, defaultdict) else None
        return [factory, *(part for pair in mapping.items(value) for part in pair)]
    collection: Any = next((base for base in _COLLECTIONS if issubclass(kind, base)), None)
    return list(collection.__iter__(value)) if collection else []
