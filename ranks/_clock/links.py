"""What the clock knows of a device."""

from dataclasses import dataclass, fields

from ranks._arguments import amount
from ranks._backend import Work
from ranks._wording import counted

BYTES_PER_US_AT_1_GB_PER_S = 1e3
_FLOPS_PER_US_AT_1_TFLOPS = 1e6


@dataclass(frozen=True)
class Links:
    """The rates and latencies of a device, for `estimate`.

    A rank has four ports: in and out, within its node and between nodes. A GB is 10^9 bytes.

    Attributes:
        within_node_gb_per_s, between_nodes_gb_per_s: The rate of each port of that kind. Where
            nodes differ within, the first may be a tuple with a rate for each node.
        within_node_latency_us, between_nodes_latency_us: What a message takes beyond its bytes.
        tflops: The rate of the `flops` of one `Rank.compute`.
        memory_gb_per_s: The rate of its `bytes`.
    """

    within_node_gb_per_s: float | tuple[float, ...] = 100
    between_nodes_gb_per_s: float = 25
    within_node_latency_us: float = 0
    between_nodes_latency_us: float = 0
    tflops: float | None = None
    memory_gb_per_s: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if name == "within_node_gb_per_s" and isinstance(value, tuple | list):
                value = tuple(amount(f"a rate in {name}", each, positive=True) for each in value)
            elif value is not None or field.default is not None:
                value = amount(name, value, positive=not name.endswith("latency_us"))
            object.__setattr__(self, name, value)


def rates_within(links: Links, nodes: int) -> tuple[float, ...]:
    rates = links.within_node_gb_per_s
    if not isinstance(rates, tuple):
        return (rates,) * nodes
    if len(rates) != nodes:
        raise ValueError(
            f"within_node_gb_per_s is {rates}, but the ranks lie on {counted(nodes, 'node')}: "
            "give one rate for each, or one number for all"
        )
    return rates


def duration_of(work: Work, links: Links) -> float:
    arithmetic = _at_rate("flops", work.flops, "tflops", links.tflops)
    memory = _at_rate("bytes", work.bytes, "memory_gb_per_s", links.memory_gb_per_s)
    return work.us + max(
        arithmetic / _FLOPS_PER_US_AT_1_TFLOPS, memory / BYTES_PER_US_AT_1_GB_PER_S
    )


def _at_rate(argument: str, count: float, field: str, rate: float | None) -> float:
    if not count:
        return 0.0
    if rate is None:
        raise ValueError(
            f"compute has {argument}={count:g}, but the links have no {field} to time that by: "
            f"pass ranks.Links({field}=...), add {field} to the topology that they were made "
            "from, or declare the work as us="
        )
    return count / rate
