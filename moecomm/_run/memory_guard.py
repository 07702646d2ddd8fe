"""Refuses a run that this machine's memory cannot hold, before anything is allocated."""

import mmap
from dataclasses import dataclass, replace

from moecomm._errors import InputError
from moecomm._exchange.micro_batches import spec_of_one
from moecomm._io.free_memory import free_memory
from moecomm._protocols.lookup import allocations_of, traffic_of
from moecomm._run.experiment import Experiment
from moecomm._run.simulator_memory import simulator_bytes
from moecomm._run.starting import PROCESS_BYTES
from moecomm._scenario.host_memory import HostBytes, host_bytes
from moecomm._transport.wire import combine_wire, dispatch_wire
from moecomm._units import in_bytes

# Measured, and held to real runs by tests/moecomm/run/test_memory.py.
_LOADING_BYTES = 5  # for each weight of the expert that a rank is making or reading
_VERIFYING_BYTES = 10  # for each weight of the expert that the reference is working through
_SCORING_BYTES = 32  # for each token and expert, while the router chooses


@dataclass(frozen=True)
class Peak:
    """The most memory that a run adds to what the command already has, by its use."""

    windows: int
    weights: int
    arrays: int
    backend: int

    @property
    def total(self) -> int:
        return self.windows + self.weights + self.arrays + self.backend


def require_memory(experiment: Experiment) -> None:
    peak, free = estimate_peak(experiment), free_memory()
    if peak.total <= free:
        return
    owner = "the simulator's records" if experiment.backend == "sim" else "the ranks' processes"
    fixes = ["fewer --tokens or ranks"]
    without_experts = replace(experiment, exchange_only=True)
    if estimate_peak(without_experts).total <= free:
        fixes.append("--exchange-only")
    raise InputError(
        f"this run needs about {peak.total:,} bytes ({in_bytes(peak.total)}, of which "
        f"{in_bytes(peak.windows)} are shared-memory windows and {in_bytes(peak.backend)} "
        f"{owner}), but {free:,} bytes ({in_bytes(free)}) are free: use {', '.join(fixes)}, "
        "or moecomm plan"
    )


def estimate_peak(experiment: Experiment) -> Peak:
    spec, size = experiment.spec, experiment.ranks
    nodes = [rank // (experiment.ranks_per_node or size) for rank in range(size)]
    only, format = experiment.exchange_only, experiment.expert_quant
    model, count = experiment.model, experiment.micro_batches
    host = host_bytes(
        model, spec, nodes, exchange_only=only, expert_quant=format, micro_batches=count
    )
    rounds, preparing = 1 + experiment.later_rounds, _preparing_bytes(experiment, host)
    if experiment.backend == "sim":
        # Its windows get huge pages, so that little of them stays untouched.
        windows, own = host.windows, simulator_bytes(spec, nodes, rounds, count)
    else:
        windows = min(host.windows, _touched_bytes(experiment, nodes, rounds))
        own = size * (PROCESS_BYTES + _input_bytes(experiment))
        preparing *= size  # real ranks do it at the same time
    verifying = host.working + _largest_expert(experiment) * _VERIFYING_BYTES
    # The ranks prepare before a window is written, and are verified after all are freed.
    return Peak(windows, host.weights, max(host.working, max(preparing, verifying) - windows), own)


def _preparing_bytes(experiment: Experiment, host: HostBytes) -> int:
    """One rank loads its experts, holds them twice while it stacks them, and then routes."""
    loading = _largest_expert(experiment) * _LOADING_BYTES
    stacking = host.weights // experiment.ranks
    batch, spec = experiment.batch, experiment.spec
    routed = experiment.workload.expert_ids is not None or (batch and batch.topk_ids is not None)
    scoring = 0 if routed else spec.max_tokens * experiment.model.num_ids * _SCORING_BYTES
    return max(loading, stacking, scoring)


def _largest_expert(experiment: Experiment) -> int:
    """Its number of weights."""
    model = experiment.model
    return (
        0 if experiment.exchange_only else 3 * model.hidden * max(model.width, model.shared_width)
    )


def _touched_bytes(experiment: Experiment, nodes: list[int], rounds: int) -> int:
    """Windows are sized for any routing, but only the pages that are written take memory."""
    spec, size = experiment.spec, experiment.ranks
    traffic, batches = traffic_of(spec, nodes), experiment.micro_batches
    pairs, hops = experiment.tokens * traffic.rows_a_token, traffic.hops_a_phase
    part_filled = 2 * size * size * batches * mmap.PAGESIZE
    dispatch = pairs * dispatch_wire(spec).row_bytes + part_filled
    combine = pairs * combine_wire(spec).row_bytes
    # The rows of `payload` lie in a window that is written in full when it is made.
    filled = size * batches * allocations_of(spec_of_one(spec, batches), nodes).filled_bytes
    return int(hops * (max(min(rounds, 2) * dispatch, filled) + combine))


def _input_bytes(experiment: Experiment) -> int:
    """Every process gets a copy of all ranks' input."""
    arrays = [experiment.workload.expert_ids]
    if experiment.batch:
        arrays += vars(experiment.batch).values()
    return sum(array.nbytes for array in arrays if array is not None)
