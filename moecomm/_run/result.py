"""What came of a run: what `moecomm.run` returns, and what every report of one is drawn from."""

from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from moecomm._arrays import Array
from moecomm._exchange.moved_bytes import moved_bytes
from moecomm._protocols.lookup import protocol_name
from moecomm._run.experiment import Experiment
from moecomm._run.program import RankResult
from moecomm._run.verify import Verdict
from moecomm._scenario.figures import NOT_IN_JSON, Result, Traffic, expert_load, load
from moecomm._transport.wire import dispatch_wire

Figure = TypeVar("Figure")


class Figures(dict[str, Figure]):
    """A dict whose keys vary from run to run. They are its attributes too."""

    def __getattr__(self, name: str) -> Figure:
        if name not in self:
            raise AttributeError(f"there is no figure {name!r}, only {', '.join(self)}")
        return self[name]


@dataclass(frozen=True, kw_only=True, eq=False)
class RunResult(Result):
    """What `run` returns. Every key of its JSON is an attribute.

    Attributes:
        verified: Whether the ranks gave the reference's bits, and all were finite.
        mismatch: Why not, or None.
        output: [tokens, hidden] in the tokens' order, from the first round. It is not in the JSON.
        layer: The checkpoint's layer that the weights are from, or None if they are seeded.
        exchange_only_reason: Why the experts were left out though that was not asked for, or None.
        norm_beta: Whether the norm added a beta.
        norm_scale_alg, norm_rounding: How the norm made its codes, or None without `norm`.
        relative_error: The output's relative L2 error against `float32` and, if the input has an
            output, against that `input_file`. None if it is not finite.
        gross_error: The error against float32 on the same routing if it is gross for the format,
            else None.
        host_seconds: For each phase, each rank's mean time in a round.
    """

    verified: bool
    mismatch: str | None
    output: Array = field(repr=False, metadata=NOT_IN_JSON)
    backend: str
    layer: int | None
    exchange_only: bool
    exchange_only_reason: str | None
    rounds: int
    seed: int
    norm: bool
    norm_beta: bool = False
    norm_scale_alg: str | None = None
    norm_rounding: str | None = None
    smooth: bool = False
    rounding: str
    relative_error: Figures[float | None]
    gross_error: float | None
    host_seconds: Figures[list[float]] = field(repr=False)


def summarize(experiment: Experiment, results: list[RankResult], verdict: Verdict) -> RunResult:
    spec, nodes, workload = experiment.spec, results[0].nodes, experiment.workload
    norm = experiment.fused_norm
    profiles = [result.profile for result in results]
    return RunResult(
        verified=verdict.mismatch is None,
        mismatch=verdict.mismatch,
        output=np.concatenate([result.output for result in results]),
        backend=experiment.backend,
        ranks=experiment.ranks,
        nodes=len(set(nodes)),
        node_of_rank=list(nodes),
        model=experiment.model,
        layer=experiment.layer,
        routing=workload.routing,
        balance=workload.balance,
        exchange_only=experiment.exchange_only,
        exchange_only_reason=experiment.exchange_only_reason,
        notes=list(workload.notes),
        tokens=experiment.tokens,
        rounds=experiment.rounds,
        seed=experiment.seed,
        dtype=spec.dtype.name,
        quant=spec.quant,
        expert_quant=None if experiment.exchange_only else experiment.expert_quant,
        combine_quant=spec.combine_quant,
        shared_ranks=spec.shared_ranks,
        micro_batches=experiment.micro_batches,
        norm=norm is not None,
        norm_beta=norm is not None and norm.beta is not None,
        norm_scale_alg=norm.options["scale_alg"] if norm else None,
        norm_rounding=norm.options["rounding"] if norm else None,
        smooth=experiment.smooth is not None,
        protocol=protocol_name(spec.protocol),
        rounding=spec.rounding,
        relative_error=Figures(verdict.errors),
        gross_error=verdict.gross_error,
        host_seconds=Figures(_seconds(results, experiment.rounds)),
        dispatch_row_bytes=dispatch_wire(spec).row_bytes,
        dispatch=Traffic._of(moved_bytes(profiles, "dispatch") // experiment.rounds, nodes),
        combine=Traffic._of(moved_bytes(profiles, "combine") // experiment.rounds, nodes),
        rank_load=load(np.array([result.counts.sum() for result in results])),
        expert_load=expert_load(verdict.expert_ids, spec.num_experts),
    )


def _seconds(results: list[RankResult], rounds: int) -> dict[str, list[float]]:
    """For each phase, each rank's mean time in a round. Only the first round runs the router."""
    runs = {"norm": rounds, "router": 1, "dispatch": rounds, "experts": rounds, "combine": rounds}
    return {
        phase: [result.profile[phase].seconds / count for result in results]
        for phase, count in runs.items()
        if phase in results[0].profile
    }
