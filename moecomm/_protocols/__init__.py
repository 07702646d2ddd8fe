"""The built-in protocols, each written against the public API of `ranks` alone."""

import inspect
from typing import TypeGuard

from moecomm._errors import InputError
from moecomm._io.targets import load_object, split_target
from moecomm._protocols.base import Protocol
from moecomm._protocols.counter import Counter
from moecomm._protocols.flags import Flags
from moecomm._protocols.hierarchical import Hierarchical

PROTOCOLS: dict[str, type[Protocol]] = {
    "counter": Counter,
    "flags": Flags,
    "hierarchical": Hierarchical,
}


def require_protocol(protocol: object) -> None:
    """Refuses what is known to be no protocol without running a user's file."""
    if _is_in_file(protocol):
        split_target(protocol)
    else:
        protocol_class(protocol)


def protocol_class(protocol: object) -> type[Protocol]:
    """The class for a built-in name or for "file.py:Name", or the class itself."""
    if isinstance(protocol, str) and protocol in PROTOCOLS:
        return PROTOCOLS[protocol]
    # Every simulated rank asks, and all of them should get one class.
    found = load_object(protocol, reuse=True) if _is_in_file(protocol) else protocol
    if not (isinstance(found, type) and issubclass(found, Protocol)):
        raise InputError(
            f"protocol is {protocol!r}, which is not known: use one of {', '.join(PROTOCOLS)}, "
            "or a subclass of moecomm.Protocol, as file.py:Name"
        )
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise InputError(f"protocol {protocol!r} lacks {missing}: define all four halves")
    return found


def _is_in_file(protocol: object) -> TypeGuard[str]:
    return isinstance(protocol, str) and ":" in protocol
