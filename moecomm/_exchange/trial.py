"""A small program that puts a protocol through the rounds in which protocols go wrong."""

import numpy as np

import ranks
from moecomm import _defaults as defaults
from moecomm._arrays import Ints
from moecomm._exchange.exchange import Exchange
from moecomm._protocols.base import Protocol
from moecomm._protocols.lookup import protocol_class
from moecomm._protocols.payload import Payload
from moecomm._transport.spec import ExchangeSpec

_TOKENS, _TOP_K = 2, 2
_HIDDEN = 2  # stored replay tokens depend on it
_HIDDEN_OF_TWO_BLOCKS = 256  # with its flags and origin, such a row is longer than 512 bytes
_EXPERTS_PER_RANK = 2


def trial(
    rank: ranks.Rank, protocol: str | type[Protocol], rounds: int = defaults.CHECK_ROUNDS
) -> None:
    """Exchanges whole numbers, so that every result is exact, and raises if one is wrong."""
    hidden = _HIDDEN_OF_TWO_BLOCKS if issubclass(protocol_class(protocol), Payload) else _HIDDEN
    spec = ExchangeSpec(
        num_experts=_EXPERTS_PER_RANK * rank.size,
        hidden=hidden,
        top_k=_TOP_K,
        max_tokens=_TOKENS,
        protocol=protocol,
    )
    exchange = Exchange(rank, spec)
    for number in range(rounds):
        ids = _routing(number, rank.id, rank.size)
        values = 1 + (5 * number + 3 * rank.id + np.arange(len(ids))) % 16
        x = np.repeat(values[:, None], hidden, axis=1).astype(spec.dtype)
        got = exchange.dispatch(x, ids, np.broadcast_to([1.0, 2.0], ids.shape))
        gains = 1 + np.repeat(got.experts, got.counts) % 3
        out = exchange.combine(got.x * gains[:, None].astype(spec.dtype), got)
        expected = values * (((1 + ids % 3) * (ids >= 0)) @ [1, 2])
        if (out != expected[:, None]).any():
            raise AssertionError(
                f"round {number + 1} gave {out[:, 0].tolist()} for tokens that should sum to "
                f"{expected.tolist()}"
            )


def _routing(number: int, rank: int, size: int) -> Ints:
    """Dense routing keeps ranks in step and hides faults, so two rounds in three are not.

    The first goes round a ring, with a -1. In the second each rank keeps its tokens, so that no
    pair exchanges anything. In the third one rank is hot, and the last has no tokens.
    """
    own, following, hot = (_EXPERTS_PER_RANK * (r % size) for r in (rank, rank + 1, number // 3))
    rounds = (
        [[following, own + 1], [-1, following + 1]],
        [[own, own + 1], [own + 1, -1]],
        [] if rank == size - 1 else [[hot, hot + 1], [hot + 1, hot]],
    )
    return np.array(rounds[number % 3], np.int64).reshape(-1, _TOP_K)
