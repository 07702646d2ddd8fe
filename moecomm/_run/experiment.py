"""Everything that the ranks and the reference need to know about a run."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from moecomm._arrays import Floats, Ints, block_sizes
from moecomm._layer.norm import Norm
from moecomm._model.model import Model, Weights
from moecomm._model.norm_options import NormOptions
from moecomm._model.seeded import ROUTING, probe_streams, seeded_gains, seeded_tokens
from moecomm._protocols.lookup import protocol_class
from moecomm._scenario.tokens import Tokens
from moecomm._transport.formats import gross_error
from moecomm._transport.routing import NO_EXPERT
from moecomm._transport.spec import ExchangeSpec
from moecomm._workload.tensors import Batch
from moecomm._workload.workload import Workload

# Later rounds take this many sets of tokens in turn, since the reference must compute each set.
# It is prime, so that it does not fall in step with a protocol's alternating buffers.
PROBES = 7
CHECK = PROBES  # the probe of the check round, which comes last and counts in no figure


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One run's settings.

    Attributes:
        layer: The checkpoint's layer that `weights` come from, or None if they are seeded.
        workload: How many tokens there are, and their experts unless those are the model's own.
        supply: The user's tokens, or seeded ones.
        exchange_only_reason: Why the experts are left out, if that was not asked for.
        smooth: [num_experts, hidden], what tokens are multiplied by before they are quantised.
    """

    model: Model
    weights: Weights
    layer: int | None
    spec: ExchangeSpec
    expert_quant: str
    ranks: int
    ranks_per_node: int | None
    backend: str
    workload: Workload
    supply: Tokens
    exchange_only: bool
    exchange_only_reason: str | None
    rounds: int
    micro_batches: int
    smooth: Floats | None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # nothing changes it, so simulated ranks may share it

    @property
    def batch(self) -> Batch | None:
        return self.supply.batch

    @property
    def norm(self) -> NormOptions | None:
        return self.supply.norm

    @property
    def fused_norm(self) -> Norm | None:
        return Norm(self.spec.quant, self.model, self.weights, self.norm) if self.norm else None

    @property
    def seed(self) -> int:
        return self.supply.seed

    @property
    def tokens(self) -> int:
        return self.workload.tokens

    @property
    def tokens_per_rank(self) -> Ints:
        return block_sizes(self.tokens, self.ranks)

    @property
    def sums_by_node(self) -> bool:
        return protocol_class(self.spec.protocol).sums_by_node

    @property
    def sums_by_rank(self) -> bool:
        return protocol_class(self.spec.protocol).sums_by_rank

    @property
    def gross_above(self) -> float:
        experts = None if self.exchange_only else self.expert_quant
        return gross_error(self.spec.quant, experts, self.spec.combine_quant)

    @property
    def later_rounds(self) -> int:
        """The rounds after the first, with the check round.

        Only a lone round of seeded tokens, routed by the model through real experts, does without
        that. It is sure to have distinct rows, weights and experts, and nothing in it can be stale.
        """
        distinct = not (self.batch or self.exchange_only) and self.workload.expert_ids is None
        return 0 if distinct and self.rounds == 1 else self.rounds

    @property
    def probes(self) -> list[int]:
        """Those that the later rounds use."""
        return [*range(min(self.rounds - 1, PROBES)), CHECK] if self.later_rounds else []

    def probe_of(self, round: int) -> int:
        return CHECK if round == self.rounds else (round - 1) % PROBES

    def share_of(self, rank: int | None) -> tuple[int, int]:
        """Where one rank's tokens start and stop, or all of them."""
        ends = [0, *np.cumsum(self.tokens_per_rank).tolist()]
        return (0, self.tokens) if rank is None else (ends[rank], ends[rank + 1])

    def tokens_of(self, rank: int | None = None) -> Batch:
        """One rank's tokens of the first round, or all of them."""
        start, stop = self.share_of(rank)
        batch = self.supply.between(start, stop)
        if self.exchange_only:
            batch = replace(batch, output=None)
        if self.workload.expert_ids is None:
            return batch
        # Such routing comes without weights, and is not what gave the file's output.
        ids = self.workload.expert_ids[start:stop]
        equal = np.full(ids.shape, 1 / self.model.top_k, np.float32)
        return replace(batch, topk_ids=ids, topk_weights=equal, output=None)

    def probe(self, number: int, expert_ids: Ints, rank: int | None = None) -> Batch:
        """The tokens of a later round: the first round's experts, with new values and weights.

        So every round moves the same bytes, but a stale row or a misplaced weight shows. The check
        round has other experts too, so that a stale count or destination does.
        """
        if number == CHECK:
            expert_ids = self._rerouted(expert_ids, *self.share_of(rank))
        seeded, top_k = partial(seeded_tokens, self.seed, *self.share_of(rank)), self.model.top_k
        tokens, residual, weights = probe_streams(number)
        # A token's weights rise with k, and each is moved by less than half a step.
        steps = np.arange(1, top_k + 1) + seeded(top_k, weights).clip(-3, 3) / 8
        return Batch(
            hidden_states=seeded(self.model.hidden, tokens),
            residual=seeded(self.model.hidden, residual) if self.norm else None,
            topk_ids=expert_ids,
            topk_weights=(steps / top_k).astype(np.float32),
        ).narrowed(self.spec.dtype)

    def probe_gains(self, expert: int) -> Floats:
        """What an expert multiplies its rows by in the later rounds of the exchange alone."""
        return seeded_gains(self.seed, expert, self.model.hidden)

    def _rerouted(self, ids: Ints, start: int, stop: int) -> Ints:
        """Of three tokens, two get other experts. Some of those get fewer, and a few none."""
        experts, top_k = self.model.num_ids, self.model.top_k
        draws = seeded_tokens(self.seed, start, stop, 2, ROUTING).view(np.uint32).astype(np.int64)
        first = ids[:, :1] + 1 + draws[:, :1] % max(experts - 1, 1)
        stride = 1 + draws[:, 1:] % (experts // top_k)  # so short that no expert comes twice
        tokens, ks = np.arange(start, stop)[:, None], np.arange(top_k)
        dropped = (tokens % 3 == 1) & (ks == tokens // 3 % top_k) | (tokens % 12 == 7)
        others = np.where(dropped, NO_EXPERT, (first + stride * ks) % experts)
        return np.where(tokens % 3 == 2, ids, others)
