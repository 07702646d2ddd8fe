"""Runs a real `Exchange` on the clock of `ranks`, with tokens and results of zeros."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

import ranks
from moecomm._arrays import Array, Ints
from moecomm._exchange.exchange import Exchange
from moecomm._exchange.moved_bytes import moved_bytes
from moecomm._io.free_memory import free_memory
from moecomm._plan.timeline import Stage, Timeline
from moecomm._plan.timing import PHASES, Phase
from moecomm._transport.spec import ExchangeSpec

Result = TypeVar("Result")

FIXED_COSTS = "fixed costs"  # a phase within each of those
_SETUP = "setup"
_US_A_SECOND = 1e6
_DIGITS = 9  # of a microsecond: a profile's seconds are exact to no more
# A run of more calls counts as a deadlock. The built-in protocols make under a tenth as many.
_LEAST_STEPS, _STEPS_A_PAIR_OF_RANKS, _STEPS_A_ROW = 1_000_000, 200, 20


class _Account(NamedTuple):
    stage_us: list[float]
    profile: dict[str, ranks.Profile]


class Timed(NamedTuple):
    timeline: Timeline
    bytes: dict[Phase, Ints]  # [ranks, ranks], from row to column


@dataclass(frozen=True, kw_only=True, eq=False)
class TimedExchange:
    """The phases take turns and the ranks begin each together, as the link model has it.

    Attributes:
        spec: That of one micro-batch.
        expert_ids: [tokens, top_k] over all ranks.
        fixed_us: For each phase and micro-batch, what every rank spends before it sends.
    """

    spec: ExchangeSpec
    size: int
    ranks_per_node: int
    links: ranks.Links
    expert_ids: Ints
    fixed_us: Mapping[Phase, Sequence[float]]

    def allocate(self) -> ranks.Estimate[None]:
        """Only makes the windows and signals, which tells their sizes."""

        def set_up(rank: ranks.Rank) -> None:
            self._exchanges(rank)

        return self._estimate(set_up, None)

    def run(self, trace: Path | None) -> Timed:
        shares = np.array_split(self.expert_ids, self.size)
        tokens = np.zeros((self.spec.max_tokens, self.spec.hidden), self.spec.dtype)

        def exchange(rank: ranks.Rank) -> _Account:
            return self._round(rank, tokens, np.array_split(shares[rank.id], self._batches))

        estimate = self._estimate(exchange, trace)
        profiles = [account.profile for account in estimate.results]
        return Timed(self._timeline(estimate), {p: moved_bytes(profiles, p) for p in PHASES})

    @property
    def _batches(self) -> int:
        return len(self.fixed_us["dispatch"])

    def _estimate(
        self, program: Callable[[ranks.Rank], Result], trace: Path | None
    ) -> ranks.Estimate[Result]:
        rows = self.expert_ids.size
        return ranks.estimate(
            program,
            self.size,
            self.links,
            ranks_per_node=self.ranks_per_node,
            max_steps=_LEAST_STEPS + _STEPS_A_PAIR_OF_RANKS * self.size**2 + _STEPS_A_ROW * rows,
            drop_opaque=True,
            max_filled_bytes=free_memory() // 2,  # a rank may hold a copy of what it polls
            trace=trace,
        )

    def _exchanges(self, rank: ranks.Rank) -> list[Exchange]:
        count = self._batches
        with rank.phase(_SETUP):
            names = ["moe"] if count == 1 else [f"moe.batch{number}" for number in range(count)]
            exchanges = [Exchange(rank, self.spec, name=name) for name in names]
            rank.barrier()
        return exchanges

    def _round(self, rank: ranks.Rank, tokens: Array, expert_ids: list[Ints]) -> _Account:
        exchanges, stage_us, arrivals = self._exchanges(rank), list[float](), []
        for exchange, ids, us in zip(exchanges, expert_ids, self.fixed_us["dispatch"], strict=True):
            with _stage(rank, "dispatch", us, stage_us):
                weights = np.ones(ids.shape, np.float32)
                arrivals.append(exchange.dispatch(tokens[: len(ids)], ids, weights))
        for exchange, got, us in zip(exchanges, arrivals, self.fixed_us["combine"], strict=True):
            with _stage(rank, "combine", us, stage_us):
                row = np.zeros(self.spec.hidden, self.spec.dtype)
                exchange.combine(np.broadcast_to(row, (len(got.source), len(row))), got)
        return _Account(stage_us, rank.profile())

    def _timeline(self, estimate: ranks.Estimate[_Account]) -> Timeline:
        """Its times count from the end of the set-up."""
        spent = np.array([account.stage_us for account in estimate.results]).T
        costs = [(phase, us) for phase in PHASES for us in self.fixed_us[phase]]
        stages, now, totals = [], 0.0, dict.fromkeys(PHASES, 0.0)
        for (phase, fixed_us), by_rank in zip(costs, spent, strict=True):
            ends = (now + by_rank).round(_DIGITS).tolist()
            stages.append(
                Stage(
                    phase=phase,
                    start_us=now,
                    sending_us=round(now + fixed_us, _DIGITS),
                    end_us=max(ends),
                    rank_end_us=ends,
                )
            )
            totals[phase] += float(by_rank.max())
            now = max(ends)
        return Timeline(
            dispatch_us=round(totals["dispatch"], _DIGITS),
            combine_us=round(totals["combine"], _DIGITS),
            total_us=now,
            stages=stages,
            critical_path=[
                _earlier(step, estimate.phases[_SETUP])
                for step in estimate.critical_path
                if step.phase.partition("/")[0] != _SETUP
            ],
        )


@contextmanager
def _stage(rank: ranks.Rank, phase: str, fixed_us: float, stage_us: list[float]) -> Iterator[None]:
    """Adds the rank's time in the block to `stage_us`, and then waits for the other ranks."""
    before = rank.profile().get(phase, ranks.Profile()).seconds
    with rank.phase(phase), rank.phase(FIXED_COSTS):
        rank.compute(us=fixed_us)
    yield
    stage_us.append((rank.profile()[phase].seconds - before) * _US_A_SECOND)
    rank.sync()


def _earlier(step: ranks.PathStep, by_us: float) -> ranks.PathStep:
    issued, start, end = (
        round(time - by_us, _DIGITS) for time in (step.issued_us, step.start_us, step.end_us)
    )
    return replace(step, issued_us=issued, start_us=start, end_us=end)
