"""The built-in protocols, each written against the public API of `ranks` alone."""

from moecomm._errors import require_choice
from moecomm._protocols.base import Protocol
from moecomm._protocols.counter import Counter

PROTOCOLS: dict[str, type[Protocol]] = {"counter": Counter}


def protocol_class(protocol: str) -> type[Protocol]:
    require_choice("protocol", protocol, PROTOCOLS)
    return PROTOCOLS[protocol]
