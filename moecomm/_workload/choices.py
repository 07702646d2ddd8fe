"""The expert ids of all ranks' tokens, kept short where they repeat."""

from dataclasses import dataclass

import numpy as np

from moecomm._arrays import Ints, block_sizes, joined_ranges, starts_of
from moecomm._errors import InputError
from moecomm._io.free_memory import free_memory
from moecomm._protocols.traffic import Senders

MOST_IDS = 1 << 26  # 1,024 ranks of 8,192 tokens at top-8
_WORKING_COPIES = 5  # of the ids, at the peak of drawing, balancing or counting them
_SURELY_FREE_BYTES = 1 << 20


@dataclass(frozen=True, kw_only=True, eq=False)
class Choices:
    """The ranks take the `tokens` in order, the first ranks one more.

    Attributes:
        pool: [some, top_k]. The tokens go through it, and start again at its end.
        block: If given, each rank has its own so many rows of the pool, and goes through those.
    """

    pool: Ints
    ranks: int
    tokens: int
    block: int | None = None

    def __post_init__(self) -> None:
        require_few_enough(self.tokens, self.pool.shape[1])

    def all(self) -> Ints:
        """[tokens, top_k]"""
        if self.tokens == len(self.pool):
            return self.pool
        require_memory(self.tokens, self.pool.shape[1], copies=2)
        sizes = block_sizes(self.tokens, self.ranks)
        places = joined_ranges(np.zeros_like(sizes), sizes)
        return self._at(np.repeat(np.arange(self.ranks), sizes), places)

    def distinct(self, micro_batches: int) -> list[tuple[Ints, Senders]]:
        """Each micro-batch's ids without their repeats, and who sends them how often.

        Micro-batches that are alike get the very same entry.
        """
        sizes, period = block_sizes(self.tokens, self.ranks), self.block or max(len(self.pool), 1)
        if micro_batches > 1 and not (sizes % (micro_batches * period)).any():
            return [
                self._part(np.zeros_like(sizes), sizes // micro_batches, period)
            ] * micro_batches
        own = [(sizes + micro_batches - 1 - n) // micro_batches for n in range(micro_batches)]
        firsts = np.cumsum(own, axis=0) - own
        return [self._part(*span, period) for span in zip(firsts, own, strict=True)]

    def _part(self, firsts: Ints, sizes: Ints, period: int) -> tuple[Ints, Senders]:
        """Of each rank's own tokens, `sizes` from `firsts` on."""
        kept = np.minimum(sizes, period)
        if (count := int(kept.sum())) > len(self.pool):
            require_memory(count, self.pool.shape[1])
        ranks, places = np.repeat(np.arange(self.ranks), kept), joined_ranges(firsts, kept)
        times = -((places - (firsts + sizes)[ranks]) // period)
        is_whole = count == len(self.pool) and self._starts_in_step and not firsts.any()
        return self.pool if is_whole else self._at(ranks, places), Senders(ranks, times)

    @property
    def _starts_in_step(self) -> bool:
        """Whether each rank starts in the pool where the one before it stops."""
        return self.block is not None or self.tokens == len(self.pool)

    def _at(self, ranks: Ints, places: Ints) -> Ints:
        """The ids of the tokens that have these places among their ranks' own."""
        if self.block:
            return self.pool.take(ranks * self.block + places % self.block, axis=0)
        starts = starts_of(block_sizes(self.tokens, self.ranks))
        return self.pool.take((starts[ranks] + places) % max(len(self.pool), 1), axis=0)


def require_few_enough(tokens: int, top_k: int) -> None:
    if tokens * top_k > MOST_IDS:
        raise InputError(
            f"there are {tokens:,} tokens on all ranks together, but the limit at "
            f"top-{top_k} is {MOST_IDS // top_k:,}: use fewer --tokens"
        )


def require_memory(tokens: int, top_k: int, *, copies: int = _WORKING_COPIES) -> None:
    require_few_enough(tokens, top_k)
    needed = copies * tokens * top_k * np.dtype(np.int64).itemsize
    if needed > _SURELY_FREE_BYTES and needed > (free := free_memory()):
        raise InputError(
            f"the routing of {tokens:,} tokens needs about {needed:,} bytes, but {free:,} bytes "
            "are free: use fewer --tokens or ranks"
        )
