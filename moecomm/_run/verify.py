"""Holds the ranks' results against the single-process reference."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np

from moecomm._arrays import Array, Ints, locate
from moecomm._run.bits import differing_rows, digest
from moecomm._run.experiment import CHECK, Experiment
from moecomm._run.program import RankResult
from moecomm._run.reference.kernels import blocks
from moecomm._run.reference.layer import (
    Reference,
    Routing,
    Settings,
    reference_layer,
    stand_in_gain,
    with_shared,
)
from moecomm._workload.tensors import Batch


@dataclass(frozen=True, eq=False)
class Verdict:
    """What verification found.

    Attributes:
        mismatch: Why the run is not verified, or None if it is.
        errors: Relative L2 error of the output, by what it was compared with.
        gross_error: That error against float32 on the same routing, if it is gross.
    """

    mismatch: str | None
    errors: dict[str, float | None]
    gross_error: float | None
    expert_ids: Ints


def verify(
    experiment: Experiment, results: list[RankResult], advance: Callable[[], None]
) -> Verdict:
    """Calls `advance` once for each expert."""
    verifier = _Verifier(experiment, results, advance)
    verdict = verifier.first_round()
    return replace(verdict, mismatch=verdict.mismatch or verifier.later_rounds(verdict.expert_ids))


class _Verifier:
    def __init__(
        self, experiment: Experiment, results: list[RankResult], advance: Callable[[], None]
    ) -> None:
        self._experiment, self._results, self._advance = experiment, results, advance
        self._passes = cycle(range(1 + len(experiment.probes)))
        spec = experiment.spec
        by_node = self._nodes_of if experiment.sums_by_node else None
        # Worked out afresh, and not by the exchange's own code.
        holders = len(results) - spec.shared_ranks
        routed = spec.placement or [
            block.tolist() for block in np.array_split(np.arange(spec.num_experts), holders)
        ]
        self._placement = [*[[experiment.model.num_ids]] * spec.shared_ranks, *routed]
        self._settings = Settings(
            model=replace(
                experiment.model, zero_experts=spec.zero_experts, copy_experts=spec.copy_experts
            ),
            weights=experiment.weights,
            dtype=spec.dtype,
            quant=spec.quant,
            expert_quant=experiment.expert_quant,
            rounding=spec.rounding,
            combine_quant=spec.combine_quant,
            sends_shared=spec.shared_ranks > 0,
            smooth=experiment.smooth,
            norm=experiment.norm,
            gains=stand_in_gain if experiment.exchange_only else None,
            parts_of=self._ranks_of if experiment.sums_by_rank else by_node,
        )

    def first_round(self) -> Verdict:
        batch = self._experiment.tokens_of()
        reference = self._reference(self._settings, batch, in_float32=True)
        assert reference.float32 is not None and reference.float32_same_routing is not None
        output = np.concatenate([result.output for result in self._results])
        errors = {"float32": relative_error(output, reference.float32)}
        if batch.output is not None:
            errors["input_file"] = relative_error(output, batch.output)
        error = relative_error(output, reference.float32_same_routing)
        mismatch = (
            self._wrong_routing(reference.routing.ids)
            or self._wrong_rows("tokens", output, reference.output)
            or self._wrong_residual(reference.residual)
            or self._wrong_counts(reference.routing.ids)
            or _wrong_kernel(reference)
            or self._not_finite(batch, output, reference.float32_same_routing)
        )
        gross_error = error if error and error > self._experiment.gross_above else None
        return Verdict(mismatch, errors, gross_error, reference.routing.ids)

    def later_rounds(self, ids: Ints) -> str | None:
        experiment, settings = self._experiment, self._settings
        if experiment.exchange_only:
            settings = replace(settings, gains=experiment.probe_gains)
        for probe in experiment.probes:
            reference = self._reference(settings, experiment.probe(probe, ids), in_float32=False)
            counts = self._counts(reference.routing.ids)
            for rank, result in enumerate(self._results):
                own = slice(*experiment.share_of(rank))
                residual = None if reference.residual is None else reference.residual[own]
                if result.digests[probe] != digest(reference.output[own], residual, counts[rank]):
                    return self._wrong_round(
                        experiment.rounds if probe == CHECK else probe + 1, rank
                    )
            if fault := _wrong_kernel(reference):
                return fault
            del reference, residual  # before the next one is made
        for rank, result in enumerate(self._results):
            if result.differing_round is not None:
                return self._wrong_round(result.differing_round, rank)
        return None

    def _reference(self, settings: Settings, batch: Batch, *, in_float32: bool) -> Reference:
        given = None
        if batch.topk_ids is not None and batch.topk_weights is not None:
            given = Routing(batch.topk_ids, batch.topk_weights)
        x, residual = batch.hidden_states, batch.residual
        return reference_layer(
            settings, x, residual, given, in_float32=in_float32, advance=self._expert_done
        )

    def _expert_done(self) -> None:
        if next(self._passes) == 0:  # all passes together count each expert once
            self._advance()

    def _wrong_routing(self, expected: Ints) -> str | None:
        ids = np.concatenate([result.expert_ids for result in self._results])
        if not (wrong := np.flatnonzero((ids != expected).any(axis=1))).size:
            return None
        return (
            f"{wrong.size} of {len(ids)} tokens have other experts than in the reference, first "
            f"{self._name(wrong[0])}: {ids[wrong[0]].tolist()}, not {expected[wrong[0]].tolist()}"
        )

    def _wrong_rows(self, noun: str, rows: Array, expected: Array) -> str | None:
        if not (wrong := differing_rows(rows, expected)).size:
            return None
        return (
            f"{wrong.size} of {len(rows)} {noun} differ from the reference, "
            f"first {self._name(wrong[0])}"
        )

    def _wrong_residual(self, expected: Array | None) -> str | None:
        if expected is None:
            return None
        parts = [result.residual for result in self._results if result.residual is not None]
        if len(parts) < len(self._results):
            return "a rank gave no residual, though the norm makes one"
        return self._wrong_rows("residuals", np.concatenate(parts), expected)

    def _wrong_counts(self, ids: Ints) -> str | None:
        for rank, expected in enumerate(self._counts(ids)):
            if not np.array_equal(counts := self._results[rank].counts, expected):
                return (
                    f"rank {rank} counted {counts.tolist()} rows for its experts, "
                    f"but the reference has {expected.tolist()}"
                )
        return None

    def _wrong_round(self, number: int, rank: int) -> str:
        name = f"round {number + 1}"
        if number >= self._experiment.rounds:
            name = "the check round, which has other tokens, weights and experts,"
        return f"{name} differs from the reference on rank {rank}"

    def _not_finite(self, batch: Batch, output: Array, float32: Array) -> str | None:
        if not (wrong := np.flatnonzero(~_finite_rows(output))).size:
            return None
        dtype = self._experiment.spec.dtype
        given = batch.take(wrong[:1]).narrowed(dtype)
        inputs = [part for part in (given.hidden_states, given.residual) if part is not None]
        if not _finite_rows(np.hstack(inputs)).all():
            cause = "its input is not finite, and the shared expert takes every token: remove it"
        elif dtype == np.float16 and _finite_rows(float32[wrong]).all():
            cause = "the layer's values overflow float16, so use --dtype bfloat16"
        else:
            cause = (
                "the layer's values overflow even the range of float32, or a weight is not finite, "
                "so scale the tokens down or check the weights"
            )
        return (
            f"{wrong.size} of {len(output)} tokens have NaN or inf in their output, "
            f"first {self._name(wrong[0])}: {cause}"
        )

    def _name(self, token: int) -> str:
        rank, position = locate(token, self._experiment.tokens_per_rank)
        return f"token {position} of rank {rank}"

    def _destinations(self, ids: Ints) -> Ints:
        """[tokens, top_k, 2]: the rank and the slot that each pair goes to, or -1."""
        copies = defaultdict(list)
        for rank, held in enumerate(self._placement):
            for slot, expert in enumerate(held):
                copies[expert].append((rank, slot))
        senders = np.repeat(np.arange(len(self._results)), self._experiment.tokens_per_rank)
        found = np.full((*ids.shape, 2), -1)
        for expert, places in copies.items():
            tokens, ks = np.nonzero(ids == expert)
            found[tokens, ks] = np.array(places)[senders[tokens] % len(places)]
        return found

    def _ranks_of(self, ids: Ints) -> Ints:
        return self._destinations(ids)[..., 0]

    def _nodes_of(self, ids: Ints) -> Ints:
        return np.array(self._results[0].nodes)[self._ranks_of(ids)]

    def _counts(self, ids: Ints) -> list[Ints]:
        """For each rank, the rows that reach each of its slots."""
        ranks, slots = self._destinations(with_shared(self._settings, ids)).reshape(-1, 2).T
        return [
            np.bincount(slots[ranks == rank], minlength=len(held))
            for rank, held in enumerate(self._placement)
        ]


def relative_error(output: Array, exact: Array) -> float | None:
    """|output - exact| / |exact| in the L2 norm, or None if that is no number."""
    distance = size = np.float64(0)
    with np.errstate(all="ignore"):
        for part in blocks(len(output)):
            wanted = exact[part].astype(np.float64)
            distance += np.square(output[part].astype(np.float64) - wanted).sum()
            size += np.square(wanted).sum()
        error = distance and np.sqrt(distance / size)
    return float(error) if np.isfinite(error) else None


def _wrong_kernel(reference: Reference) -> str | None:
    return reference.fault and f"the ranks and the reference share a fault: {reference.fault}"


def _finite_rows(rows: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isfinite(rows).all(axis=1))
