"""Sends the rows of a transformers model's MoE layers through `moecomm.Exchange`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import moecomm
import ranks


class Formats(NamedTuple):
    dispatch: str = "none"
    combine: str = "none"

    def __str__(self) -> str:
        return f"{self.dispatch}/{self.combine}"

    def spec(self, **sizes: int) -> moecomm.ExchangeSpec:
        return moecomm.ExchangeSpec(
            quant=self.dispatch, combine_quant=self.combine, protocol=OneRank, **sizes
        )


class OneRank(moecomm.Protocol):
    """A lone rank's rows cross the wire like any others, but it has nobody to signal.

    The sums are those of "counter", whose signal for each row is slow to simulate.
    """

    serves = ("combine_quant",)

    def __init__(self, rank: ranks.Rank, spec: moecomm.ExchangeSpec, name: str) -> None:
        super().__init__(rank, spec, name)
        self.mailbox = moecomm.Mailbox(rank, spec, name)
        self.results = moecomm.Results(rank, spec, name)

    def send_dispatch(self, outgoing: moecomm.Outgoing) -> None:
        self.mailbox.put(self.rank.id, 0, outgoing)

    def receive_dispatch(self) -> moecomm.Incoming:
        self.rank.quiet()
        return self.mailbox.collect(0)

    def send_combine(self, y: np.ndarray, incoming: moecomm.Incoming) -> None:
        self.results.put(y, incoming)

    def receive_combine(
        self, outgoing: moecomm.Outgoing, weights: np.ndarray, shared: np.ndarray | None
    ) -> np.ndarray:
        self.rank.quiet()
        return self.results.sum(outgoing, weights, shared)


def routed_experts(model: Any) -> list[Any]:
    """The modules of transformers' experts interface, which gives each an `is_transposed`.

    One holds a layer's routed experts, and is called with tokens, ids and weights. The router and
    any shared expert lie outside it.
    """
    return [module for module in model.modules() if hasattr(module, "is_transposed")]


@contextmanager
def wired(model: Any, formats: Formats) -> Iterator[None]:
    """Within the block, every MoE layer of a float32 model dispatches and combines in `formats`."""
    modules = routed_experts(model)
    for experts in modules:
        experts.forward = partial(_exchanged, experts, formats)
    try:
        yield
    finally:
        for experts in modules:
            del experts.forward


def _exchanged(experts: Any, formats: Formats, tokens: Any, ids: Any, weights: Any) -> Any:
    spec = formats.spec(
        num_experts=experts.num_experts,
        hidden=tokens.shape[1],
        top_k=ids.shape[1],
        max_tokens=len(tokens),
    )

    # LongCat sums its copy experts itself, and leaves stand-in ids of weight 0, which may repeat.
    sent_ids = np.where(weights.numpy() == 0, -1, ids.numpy())

    def layer(rank: ranks.Rank) -> np.ndarray:
        exchange = moecomm.Exchange(rank, spec)
        got = exchange.dispatch(tokens.numpy().astype(spec.dtype), sent_ids, weights.numpy())
        # As a token with one expert and a weight of 1, a row gets the family's own arithmetic.
        rows = tokens.new_tensor(got.x.astype(np.float32))
        row_ids = ids.new_tensor(np.repeat(got.experts, got.counts)[:, None])
        results = type(experts).forward(experts, rows, row_ids, rows.new_ones(row_ids.shape))
        return exchange.combine(results.numpy().astype(spec.dtype), got)

    try:
        [output] = ranks.run(layer, 1)
    except ranks.ProtocolError as error:
        if not isinstance(error.__cause__, moecomm.InputError):
            raise
        raise moecomm.InputError(
            f"the model's routing cannot be dispatched ({error.__cause__}); check its router"
        ) from error
    return tokens.new_tensor(output.astype(np.float32))
