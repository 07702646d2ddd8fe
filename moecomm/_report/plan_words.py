"""A plan's figures in words, the same for every report."""

from collections.abc import Collection

from moecomm._plan.libraries.buffer import Buffer
from moecomm._plan.plan import Plan
from moecomm._plan.roofline import ExpertsTime
from moecomm._plan.round import TimedTraffic
from moecomm._plan.step import LayerFigures
from moecomm._plan.timing import Link
from moecomm._report.words import arrangement, experts_in_words
from moecomm._units import MIB, counted, in_bytes

_LINKS = {"within_node": "in its node", "between_nodes": "between nodes"}
_BOUNDS = {"flops": "arithmetic", "memory": "memory"}
_BUFFERS = {
    "cann-a3": "Ascend window",
    "cann-a2": "Ascend A2 window",
    "deepep-low-latency": "DeepEP low-latency",
    "deepep-normal": "DeepEP normal",
}


def describe_model(plan: Plan) -> str:
    model = plan.model
    sizes = f"hidden {model.hidden}, {experts_in_words(model)}, top-{model.top_k}"
    return f"{model.name}: {sizes}, {plan.dtype}"


def describe_job(plan: Plan, varied: Collection[str] = ()) -> str:
    experts = "" if plan.expert_quant in (None, plan.quant) else f", experts {plan.expert_quant}"
    parts = {
        "ranks": f"{counted(plan.ranks, 'rank')} on {counted(plan.nodes, 'node')}",
        "max_tokens": f"{counted(plan.max_tokens, 'token')} a rank",
        "quant": f"quant {plan.quant}{experts}",
        "combine_quant": "" if plan.combine_quant == "none" else f"combine {plan.combine_quant}",
        "protocol": f"protocol {plan.protocol}",
        "routing": f"routing {plan.routing}",
        "arrangement": ", ".join(arrangement(plan)),
    }
    return ", ".join(words for key, words in parts.items() if words and key not in varied)


def describe_machine(plan: Plan) -> str:
    topology = plan.topology
    return (
        f"{topology.name}, {topology.within_node_gb_per_s:g} GB/s in a node, "
        f"{topology.between_nodes_gb_per_s:g} between"
    )


def describe_link(link: Link) -> str:
    return f"rank {link.rank} {link.direction}s {in_bytes(link.bytes)} {_LINKS[link.kind]}"


def describe_experts(experts: ExpertsTime) -> str:
    return f"on rank {experts.rank}, bound by {_BOUNDS[experts.bound]}"


def buffer_name(of: Plan | Buffer) -> str:
    return _BUFFERS[of.library]


def buffer_mib(plan: Plan) -> int:
    """Ascend's is the value to set."""
    return plan.hccl_buffsize_mib or -(-plan.window_bytes // MIB)


def worst_case(plan: Plan) -> str:
    """A plan's other rows are pairs of a token and an expert, but not those of this library."""
    return f"{plan.worst_case_rows:,}{' tokens' if plan.library == 'deepep-normal' else ''}"


def prefill_note(plan: Plan) -> str | None:
    """What serves the batch, if the library's own operators do not take it whole."""
    if "prefill" not in plan.served_by:
        return None
    tokens = counted(-(-plan.max_tokens // plan.micro_batches), "token")
    whose = "each micro-batch's " if plan.micro_batches > 1 else ""
    return f"{whose}{tokens} a rank are served by {plan.served_by}"


def missing_rates_note(plan: Plan) -> str | None:
    """Why experts that are understood have no time."""
    if plan.experts or not plan.expert_quant:
        return None
    return "the experts have no time: give the topology both tflops and memory_gb_per_s"


def step_parts(plan: Plan) -> list[str]:
    """Those of a MoE layer that have a time."""
    return ["dispatch", "experts", "combine"] if plan.experts else ["dispatch", "combine"]


def step_scope(plan: Plan) -> str:
    """What the step's time counts, and what it leaves out."""
    layers = counted(len(plan.model.moe_layers), "MoE layer")
    missing = {"experts": plan.experts is None, "attention": not plan.step.attention_us}
    left_out = " or ".join(name for name, is_missing in missing.items() if is_missing)
    return f"{layers}{'' if plan.layers else ' like this'}{left_out and f', no {left_out}'}"


def overlap_verdict(plan: Plan) -> str | None:
    saved, whole = plan.step.overlap_saves_us, plan.step.whole_batch_us
    if saved is None or not whole:
        return None
    return f"{overlap_effect(plan)} ({abs(saved) / whole:.0%}) against one batch"


def overlap_effect(plan: Plan) -> str:
    saved = plan.step.overlap_saves_us or 0
    return f"{'saves' if saved >= 0 else 'costs'} {in_ms(abs(saved))}"


def beyond_the_link(phase: TimedTraffic) -> float:
    """What the clock adds for a user's protocol, such as latencies and waits. Else 0."""
    rest = phase.time_us - phase.fixed_us - phase.rows_us - sum(hop.time_us for hop in phase.hops)
    return max(round(rest, 3), 0.0)


def slowest_layers(plan: Plan, count: int) -> list[LayerFigures]:
    return sorted(plan.layers or (), key=lambda layer: -layer.time_us)[:count]


def in_us(time_us: float) -> str:
    return f"{time_us:,.0f} us"


def in_ms(time_us: float) -> str:
    return f"{time_us / 1000:,.{2 if abs(time_us) < 10_000 else 1}f} ms"
