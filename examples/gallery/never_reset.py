"""A combine that is right once is called twice, with its counters as it left them."""

import numpy as np

import moecomm
import ranks

TOP_K = 2


def broken(rank: ranks.Rank) -> None:
    results = rank.window("results", (TOP_K, 4), np.float32, fill=0)
    arrived = rank.signal("arrived", 1)
    for n in (1, 2):
        with rank.phase(f"round {n}"):
            for k in range(TOP_K):
                source = (rank.id - k) % rank.size  # whose token chose this rank's expert k-th
                results.put(source, k, n)
                rank.quiet()
                arrived.add(source, 0, 1)
            arrived.wait(0, "==", TOP_K)
            results.read(slice(None))


def fixed(rank: ranks.Rank) -> None:
    spec = moecomm.ExchangeSpec(num_experts=rank.size, hidden=4, top_k=TOP_K, max_tokens=1)
    exchange = moecomm.Exchange(rank, spec)  # "counter" clears its counters, when that is safe
    experts = [[(rank.id + k) % rank.size for k in range(TOP_K)]]
    for n in (1, 2):
        with rank.phase(f"round {n}"):
            got = exchange.dispatch(np.full((1, 4), n, spec.dtype), experts, np.ones((1, TOP_K)))
            exchange.combine(got.x, got)
