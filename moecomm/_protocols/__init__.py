"""The built-in protocols, each written against the public API of `ranks` alone."""

import inspect
from functools import cache

from moecomm._errors import InputError
from moecomm._files.targets import load_object
from moecomm._protocols.base import Protocol
from moecomm._protocols.counter import Counter
from moecomm._protocols.flags import Flags
from moecomm._protocols.hierarchical import Hierarchical

PROTOCOLS: dict[str, type[Protocol]] = {
    "counter": Counter,
    "flags": Flags,
    "hierarchical": Hierarchical,
}

_load_once = cache(load_object)  # every simulated rank asks


def protocol_class(protocol: object) -> type[Protocol]:
    """The class for a built-in name or for "file.py:Name", or the class itself."""
    if isinstance(protocol, str) and protocol in PROTOCOLS:
        return PROTOCOLS[protocol]
    found = _load_once(protocol) if isinstance(protocol, str) and ":" in protocol else protocol
    if not (isinstance(found, type) and issubclass(found, Protocol)):
        raise InputError(
            f"protocol is {protocol!r}, which is not known: use one of {', '.join(PROTOCOLS)}, "
            "or a subclass of moecomm.Protocol, as file.py:Name"
        )
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise InputError(f"protocol {protocol!r} lacks {missing}: define all four halves")
    return found
