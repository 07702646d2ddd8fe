"""Runs each protocol for many rounds on real MPI, with random routing and randomly slow ranks.

Every row and every sum is checked, and memory must stay flat. It runs on one node and on two;
under a launcher, on whatever nodes that gives it.
"""

import argparse
import resource
import sys
import time

import numpy as np

import moecomm
import ranks
from moecomm._transport.protocol_names import BUILT_IN_PROTOCOLS

EXPERTS, HIDDEN, TOP_K, TOKENS = 10, 32, 3, 6
HIDDEN_OF_TWO_BLOCKS = 256  # for `payload`, so that a row can half arrive
MOST_GROWTH_KIB = 2048


def token_values(number, rank, token, hidden):
    """Whole numbers so small that every product and sum is exact in bfloat16."""
    return 1 + (np.arange(hidden) * (1 + token[:, None]) + 3 * number + 5 * rank[:, None]) % 8


def random_routing(rng):
    """Often only a few experts, or none, so that pairs of ranks exchange nothing."""
    pool = rng.permutation(EXPERTS)[: rng.choice([TOP_K, EXPERTS])]
    ids = pool[np.argsort(rng.random((rng.integers(TOKENS + 1), len(pool))))[:, :TOP_K]]
    return np.where(rng.random(ids.shape) < rng.choice([0, 0.5]), -1, ids)


def soak(rank, protocol, rounds, seed):
    hidden = HIDDEN_OF_TWO_BLOCKS if protocol == "payload" else HIDDEN
    spec = moecomm.ExchangeSpec(
        num_experts=EXPERTS, hidden=hidden, top_k=TOP_K, max_tokens=TOKENS, protocol=protocol
    )
    exchange, rng = moecomm.Exchange(rank, spec), np.random.default_rng([seed, rank.id])

    def dawdle():
        if rng.random() < 0.01:
            time.sleep(rng.exponential(0.004))

    for number in range(rounds):
        if number == rounds // 5:
            warm_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        ids = random_routing(rng)
        x = token_values(number, np.full(len(ids), rank.id), np.arange(len(ids)), hidden)
        weights = rng.integers(1, 4, ids.shape)
        dawdle()
        got = exchange.dispatch(x.astype(spec.dtype), ids, weights)
        rows = token_values(number, got.source[:, 0], got.source[:, 1], hidden)
        if not np.array_equal(got.x, rows):
            raise AssertionError(f"a wrong row arrived in round {number}")
        dawdle()
        y = rows * (1 + np.repeat(got.experts, got.counts)[:, None] % 3)
        out = exchange.combine(y.astype(spec.dtype), got)
        if not np.array_equal(out, x * (weights * (1 + ids % 3) * (ids >= 0)).sum(1)[:, None]):
            raise AssertionError(f"a wrong sum came back in round {number}")
    return len(set(rank.nodes)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - warm_kib


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10_000, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.rounds < 1 or options.seed < 0:
        parser.error("--rounds must be at least 1, and --seed at least 0")
    launcher, flat = ranks.launcher(), True
    size = ranks.job_size() or 4
    for per_node in [None] if launcher else [None, 2]:
        for protocol in BUILT_IN_PROTOCOLS:
            args, start = (protocol, options.rounds, options.seed), time.monotonic()
            results = ranks.run(soak, size, args=args, backend="mpi", ranks_per_node=per_node)
            nodes, growth = max(results)
            flat &= growth <= MOST_GROWTH_KIB
            if not (launcher and launcher.rank):
                print(
                    f"{protocol}: {options.rounds:,} rounds right on {size} ranks, "
                    f"{nodes} node(s), in {time.monotonic() - start:.0f} s; "
                    f"memory grew by {growth} KiB",
                    flush=True,
                )
    return 0 if flat else f"memory grew by more than {MOST_GROWTH_KIB} KiB"


if __name__ == "__main__":
    sys.exit(main())
