"""From what `ExchangeSpec.protocol` holds to a class, and to what that class sends."""

from collections.abc import Sequence

from moecomm._errors import InputError
from moecomm._io.targets import load_object, names_a_file
from moecomm._protocols.allocations import Allocated, allocated_by
from moecomm._protocols.base import OPTIONAL_FIELDS, Protocol
from moecomm._protocols.counter import Counter
from moecomm._protocols.dedup import Dedup
from moecomm._protocols.flags import Flags
from moecomm._protocols.hierarchical import Hierarchical
from moecomm._protocols.payload import Payload
from moecomm._protocols.traffic import DirectTraffic
from moecomm._transport.protocol_names import BUILT_IN_PROTOCOLS
from moecomm._transport.spec import ExchangeSpec, require_protocol_class, unknown_protocol

PROTOCOLS: dict[str, type[Protocol]] = dict(
    zip(BUILT_IN_PROTOCOLS, (Counter, Flags, Hierarchical, Payload, Dedup), strict=True)
)


def protocol_class(protocol: object) -> type[Protocol]:
    """The class for a built-in name or for "file.py:Name", or the class itself."""
    if isinstance(protocol, str) and protocol in PROTOCOLS:
        return PROTOCOLS[protocol]
    # Every simulated rank asks, and all of them should get one class.
    found = load_object(protocol, reuse=True) if names_a_file(protocol) else protocol
    if not (isinstance(found, type) and issubclass(found, Protocol)):
        raise unknown_protocol(protocol)
    require_protocol_class(found, given=protocol)
    return found


def protocol_for(spec: ExchangeSpec) -> type[Protocol]:
    """The spec's protocol, which must serve every field that is set."""
    protocol = protocol_class(spec.protocol)
    for field, default in OPTIONAL_FIELDS.items():
        if (value := getattr(spec, field)) != default and field not in protocol.serves:
            able = ", ".join(name for name, each in PROTOCOLS.items() if field in each.serves)
            declare = "" if is_built_in(protocol) else ", or add it to the class's serves"
            raise InputError(
                f"{field} is {value!r}, but protocol {protocol_name(spec.protocol)!r} does not "
                f"serve it: use one of {able}{declare}"
            )
    return protocol


def is_built_in(protocol: str | type[Protocol]) -> bool:
    return protocol in (*PROTOCOLS, *PROTOCOLS.values())


def protocol_name(protocol: str | type[Protocol]) -> str:
    """What results call it: the text that was given, a built-in name, or else the class's."""
    if isinstance(protocol, str):
        return protocol
    return next((name for name, each in PROTOCOLS.items() if each is protocol), protocol.__name__)


def traffic_of(spec: ExchangeSpec, nodes: Sequence[int]) -> DirectTraffic:
    """`nodes[r]` is rank r's node, here and below."""
    return _nearest_built_in(spec)._traffic(spec, nodes)


def allocations_of(spec: ExchangeSpec, nodes: Sequence[int]) -> Allocated:
    """The windows and signals of each rank."""
    return allocated_by(_nearest_built_in(spec), spec, nodes)


def _nearest_built_in(spec: ExchangeSpec) -> type[Protocol]:
    """It stands in for a user's own protocol, whose code should run on real ranks alone."""
    protocol = protocol_for(spec)
    flat = Dedup if protocol.sums_by_rank else Counter
    unrelated = Hierarchical if protocol.sums_by_node else flat
    return next((each for each in PROTOCOLS.values() if issubclass(protocol, each)), unrelated)
