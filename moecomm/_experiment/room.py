"""Refuses a run that this machine's memory cannot hold, before anything is allocated."""

from moecomm._errors import InputError
from moecomm._experiment.experiment import Experiment
from moecomm._memory import free_memory
from moecomm._plan.memory import host_bytes
from moecomm._report.units import in_bytes


def require_room(experiment: Experiment, backend: str, ranks_per_node: int | None) -> None:
    nodes = [rank // (ranks_per_node or experiment.ranks) for rank in range(experiment.ranks)]
    needed = host_bytes(
        experiment.model, experiment.spec, nodes, exchange_only=experiment.exchange_only
    )
    if needed.total > (free := free_memory()):
        weights_matter = needed.weights > needed.total - free
        raise InputError(
            f"this run needs about {needed.total:,} bytes ({in_bytes(needed.total)}, of which "
            f"{in_bytes(needed.windows)} are shared-memory windows), but {free:,} bytes "
            f"({in_bytes(free)}) are free: use fewer --tokens or ranks"
            f"{', --exchange-only' * weights_matter}, or moecomm plan"
        )
