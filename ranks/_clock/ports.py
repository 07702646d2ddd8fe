"""When a message arrives, given what its two ports already carry."""

from collections.abc import Sequence
from typing import NamedTuple

from ranks._clock.events import Call, Event
from ranks._clock.links import BYTES_PER_US_AT_1_GB_PER_S, Links, rates_within


class Port:
    """Does one thing at a time, in the order that they come. A pipe that computes is one too.

    Attributes:
        log: All that has kept it busy, if that is wanted for a trace.
    """

    def __init__(self, name: str, *, logged: bool) -> None:
        self.name = name
        self.log: list[Event] | None = [] if logged else None
        self._last: Event | None = None

    def reserve(self, call: Call, duration: float, now: float, cause: Event | None) -> Event:
        """`cause` is the event that has brought the call here at `now`."""
        if (last := self._last) and last.end > now:
            now, cause = last.end, last
        event = Event(call, now, now + duration, cause, self.name)
        if duration:
            self._last = event
            if self.log is not None:
                self.log.append(event)
        return event


class _Kind(NamedTuple):
    bytes_per_us: list[float]  # by node
    latency: float
    outgoing: list[Port]
    incoming: list[Port]


class Network:
    def __init__(self, links: Links, nodes: Sequence[int], *, logged: bool) -> None:
        def kind(name: str, gb_per_s: Sequence[float], latency: float) -> _Kind:
            outgoing, incoming = (
                [Port(f"rank {rank} {way}, {name}", logged=logged) for rank in range(len(nodes))]
                for way in ("out", "in")
            )
            rates = [each * BYTES_PER_US_AT_1_GB_PER_S for each in gb_per_s]
            return _Kind(rates, latency, outgoing, incoming)

        self._nodes, count = nodes, max(nodes) + 1
        self._within = kind("within node", rates_within(links, count), links.within_node_latency_us)
        self._between = kind(
            "between nodes", [links.between_nodes_gb_per_s] * count, links.between_nodes_latency_us
        )

    def ports_of(self, rank: int) -> list[Port]:
        kinds = self._within, self._between
        return [way[rank] for kind in kinds for way in (kind.outgoing, kind.incoming)]

    def latency(self, rank: int, peer: int) -> float:
        return self._kind(rank, peer).latency

    def send(self, call: Call, source: int, target: int, now: float, cause: Event | None) -> Event:
        """Returns the message's arrival.

        The two ports are reserved independently. If a message held both at once, ranks that all
        begin with the same peer would queue behind each other from first to last.
        """
        kind = self._kind(source, target)
        duration = call.bytes / kind.bytes_per_us[self._nodes[source]]
        sent = kind.outgoing[source].reserve(call, duration, now, cause)
        received = kind.incoming[target].reserve(call, duration, now, cause)
        later = received if received.end > sent.end else sent
        if not kind.latency:
            return later
        return Event(call, later.start, later.end + kind.latency, later.previous, later.port)

    def _kind(self, rank: int, peer: int) -> _Kind:
        return self._within if self._nodes[rank] == self._nodes[peer] else self._between
