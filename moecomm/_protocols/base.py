"""What a protocol does."""

from abc import ABC, abstractmethod
from typing import ClassVar

import ranks
from moecomm._arrays import Array, Floats
from moecomm._protocols.traffic import DirectTraffic
from moecomm._transport.mailbox import Incoming, Outgoing
from moecomm._transport.spec import ExchangeSpec

# The fields of a spec that a protocol must be written for, with their defaults.
OPTIONAL_FIELDS = {"combine_quant": "none", "shared_ranks": 0, "copy_experts": 0}


class Protocol(ABC):
    """Moves rows, and signals their arrival. `Exchange` has checked every argument.

    Each round calls the four halves in order. There is no barrier between rounds, and any pair
    of ranks may have nothing to exchange. A start of `Exchange` runs a `send_` half and its
    `finish` the `receive_` half, so a `send_` half should wait for no other rank.

    Attributes:
        rank: This rank, through which the protocol allocates and orders its operations.
        spec: The exchange's sizes and formats, which are the same on every rank.
        round: How many rounds this rank has completed. `Exchange` counts them.
        sums_by_node: Set it if each node's part of a sum is rounded (to even) on its own. Weights
            must then come with dispatch, and smoothing is refused, since a token travels once.
        sums_by_rank: The same, for each rank's part.
        serves: Which of the spec's "combine_quant", "shared_ranks" and "copy_experts" it can serve.
            The others are refused. One that leaves the rows to `Mailbox`, `Results.put` and
            `Results.sum`, and counts by `spec.terms` in place of `top_k`, can serve all three.
    """

    sums_by_node: ClassVar[bool] = False
    sums_by_rank: ClassVar[bool] = False
    serves: ClassVar[tuple[str, ...]] = ()
    _traffic: ClassVar[type[DirectTraffic]] = DirectTraffic  # for plan and the memory guard

    def __init__(self, rank: ranks.Rank, spec: ExchangeSpec, name: str) -> None:
        """Making one is collective.

        A subclass allocates its windows and signals here, under names that begin with `name`.
        """
        self.rank = rank
        self.spec = spec
        self.round = 0

    @abstractmethod
    def send_dispatch(self, outgoing: Outgoing) -> None:
        """Starts this rank's tokens on their way, usually with a `Mailbox.put` to every rank."""

    @abstractmethod
    def receive_dispatch(self) -> Incoming:
        """Waits for the rows of every rank and returns them, usually from `Mailbox.collect`."""

    @abstractmethod
    def send_combine(self, y: Array, incoming: Incoming) -> None:
        """Starts `y[i]`, the result for row i of `incoming`, on its way back.

        `y` is [rows, hidden] in the spec's dtype. `Results.put` can send all of it.
        """

    @abstractmethod
    def receive_combine(self, outgoing: Outgoing, weights: Floats, shared: Array | None) -> Array:
        """Waits for the results for this rank's tokens, and returns their sums.

        The sums are [tokens, hidden] in the spec's dtype. `Results.sum` makes them from the same
        three arguments.

        Args:
            outgoing: What `send_dispatch` got in this round.
            weights: [tokens, terms], the factor of each result.
            shared: [tokens, hidden], which is added unweighted, or None.
        """
