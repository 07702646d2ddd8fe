"""What `moecomm.plan` returns, and what every report of a plan is drawn from."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from moecomm._errors import InputError
from moecomm._model.layers import moe_layer
from moecomm._plan.fitted_range import fitted_range_notes
from moecomm._plan.layers import Layers
from moecomm._plan.libraries.ascend import CANN_FORMATS, hccl_buffsize_mib
from moecomm._plan.libraries.buffer import Buffer
from moecomm._plan.libraries.deepep import usual_buffer
from moecomm._plan.libraries.lookup import BUFFER_OF
from moecomm._plan.roofline import ExpertsTime
from moecomm._plan.round import TimedTraffic
from moecomm._plan.settings import PlanSettings
from moecomm._plan.step import LayerFigures, Step
from moecomm._plan.timeline import Timeline
from moecomm._plan.topology import Topology
from moecomm._protocols.lookup import is_built_in, protocol_name
from moecomm._scenario.figures import Result
from moecomm._scenario.host_memory import host_bytes
from moecomm._scenario.scenario import Scenario
from moecomm._transport.wire import dispatch_wire

MOST_RANKS = 4096


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(Result):
    """What `plan` returns. Every key of its JSON is an attribute.

    Its figures are those of one round of one layer, but for `step` and `layers`.

    Attributes:
        layer: The model's number for that layer. With `layer="all"`, it is the slowest.
        max_tokens: The most tokens on one rank.
        spare: The redundant experts that the balancer added.
        experts: Their time, or None if they are not understood or the topology has no `tflops` or
            `memory_gb_per_s`.
        step: One pass through all layers. Unless `layer` is "all", they count as alike.
        layers: With `layer="all"`, each MoE layer's own figures. Else None.
        timeline: What the clock says, for a user's protocol or if it was asked for. Else None.
        window_bytes: What `library` needs on each rank, by the formula `window_formula`.
        hccl_buffsize_mib: The value to set for that, unless there are `operator_limits`. None for
            DeepEP.
        worst_case_rows: The most rows that any routing can send to one rank in a round. In
            DeepEP's normal mode a row is a token, for all of its experts on that rank.
        served_by: The operator or mode that serves a batch of this size.
        operator_limits: A sentence for each limit of the library that the sizes pass.
        deepep: On a GPU's topology with a library of Ascend's, DeepEP's buffer too. Else None.
        host_bytes: The memory that `run` would need here for windows, weights and arrays.
        host_bytes_exchange_only: The same, without the experts.
        host_window_bytes: The part of either that is windows.
        warnings: What can go wrong with a buffer of this size, such as offsets that overflow.
    """

    dispatch: TimedTraffic
    combine: TimedTraffic
    layer: int
    max_tokens: int
    spare: int
    topology: Topology
    experts: ExpertsTime | None
    step: Step
    layers: list[LayerFigures] | None = field(repr=False)
    timeline: Timeline | None
    library: str
    window_bytes: int
    window_formula: str
    hccl_buffsize_mib: int | None
    worst_case_rows: int
    served_by: str
    operator_limits: list[str]
    deepep: Buffer | None
    host_bytes: int
    host_bytes_exchange_only: int
    host_window_bytes: int
    warnings: list[str]


def require_plannable(scenario: Scenario) -> None:
    if scenario.ranks > MOST_RANKS:
        raise InputError(f"-n is {scenario.ranks:,}, but a plan's limit is {MOST_RANKS:,}")


def make_plan(layers: Layers, topology: Topology, settings: PlanSettings) -> Plan:
    scenario, round = layers.slowest, layers.round
    model, spec, workload = scenario.model, scenario.spec, scenario.workload
    nodes, format, count = list(round.traffic.nodes), round.expert_format, scenario.micro_batches
    window = BUFFER_OF[settings.library](layers.fullest)
    mib, at_a_time = hccl_buffsize_mib(window), round.traffic.spec.max_tokens
    layer = moe_layer(model, scenario.layer)
    memory = partial(host_bytes, model, spec, nodes, micro_batches=count)
    host, bare = memory(exchange_only=not format, expert_quant=format), memory(exchange_only=True)
    if (own := round.own_window_bytes) is not None:
        host, bare = replace(host, windows=own), replace(bare, windows=own)
    return Plan(
        ranks=scenario.ranks,
        nodes=len(set(nodes)),
        node_of_rank=nodes,
        model=model,
        routing=workload.routing.removesuffix(f", layer {layer}" if settings.all_layers else ""),
        balance=workload.balance,
        tokens=workload.tokens,
        max_tokens=spec.max_tokens,
        dtype=spec.dtype.name,
        quant=spec.quant,
        expert_quant=format,
        combine_quant=spec.combine_quant,
        shared_ranks=spec.shared_ranks,
        micro_batches=count,
        protocol=protocol_name(spec.protocol),
        topology=topology,
        layer=layer,
        spare=workload.balance.spare if workload.balance else 0,
        experts=round.experts,
        step=layers.step,
        layers=layers.figures if settings.all_layers else None,
        timeline=round.timeline,
        library=window.library,
        window_bytes=window.bytes,
        window_formula=window.formula,
        hccl_buffsize_mib=mib,
        worst_case_rows=window.worst_case_rows * spec.max_tokens // max(at_a_time, 1),
        served_by=window.served_by,
        operator_limits=window.limits,
        deepep=usual_buffer(layers.fullest) if topology.gpu and mib else None,
        host_bytes=host.total,
        host_bytes_exchange_only=bare.total,
        host_window_bytes=host.windows,
        warnings=window.warnings,
        notes=[
            *workload.notes,
            *_notes(scenario, topology, settings),
            *fitted_range_notes(topology, round.traffic),
            *window.notes,
            *window.limits,
        ],
        dispatch_row_bytes=dispatch_wire(spec).row_bytes,
        dispatch=round.dispatch,
        combine=round.combine,
        rank_load=round.rank_load,
        expert_load=round.expert_load,
    )


def _notes(scenario: Scenario, topology: Topology, settings: PlanSettings) -> Iterator[str]:
    model, workload = scenario.model, scenario.workload
    ranks = scenario.ranks - scenario.shared_ranks
    if model.unsupported and workload.choices is None:
        yield f"the router's weights are seeded, since {model.unsupported}"
    if topology.name == "ascend-a3" or settings.library == "cann-a2":
        chip = "A2" if settings.library == "cann-a2" else "A3"
        for operator, format in (
            ("operators", scenario.quant),
            ("combine", scenario.combine_quant),
        ):
            if format not in CANN_FORMATS:
                yield (
                    f"the {chip}'s {operator} cannot send {format}, only 16-bit or int8 rows (FP8 "
                    "and MX need an A5), so these figures are for a kernel of your own"
                )
    if scenario.unserved:
        yield f"{scenario.unserved}, so this is the exchange without them"
    if not is_built_in(scenario.protocol):
        yield (
            "your protocol's times and bytes are the clock's, with the topology's fixed costs; "
            "the library's buffer is that of the nearest built-in protocol"
        )
    if scenario.micro_batches > 1:
        yield (
            "each micro-batch needs a buffer of this size; the overlap is a best case, in which "
            "communication takes no cores from the experts"
        )
    if settings.all_layers and not scenario.differs_by_layer:
        yield "made-up routing is the same in every layer: give --load or a recording"
    if workload.placement is None and (idle := ranks - model.num_experts) > 0:
        yield (
            f"only {model.num_experts} of {ranks} ranks hold an expert: --spare {idle} fills them, "
            "as does --spare auto"
        )
