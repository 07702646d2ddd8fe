"""The work that the checker is timed on: a combine on 4 ranks, one row at a time.

Each rank sends its rows to the three others in turn, and sums each token's four rows once they have
arrived. Another version of the project runs this file too, so it uses only public names.
"""

import sys
from time import perf_counter, process_time

import numpy as np

import ranks

SIZE, ROWS, HIDDEN, TOP_K = 4, 128, 1024, 4
TOKENS = ROWS // TOP_K


def receiver(sender, row):
    return (sender + 1 + row % (SIZE - 1)) % SIZE


def combine(rank, rows):
    inbox = rank.window("inbox", (ROWS, HIDDEN), np.float32)
    arrived = rank.signal("arrived", TOKENS)
    for row in range(ROWS):
        inbox.put_signal(receiver(rank.id, row), row, rows[rank.id, row], arrived, row // TOP_K)
    sums = []
    for token in range(TOKENS):
        arrived.wait(token, "==", TOP_K)
        sums.append(inbox.read(slice(token * TOP_K, (token + 1) * TOP_K)).sum(axis=0))
    return sums


def random_rows():
    """Whole numbers, so that a sum is exact in any order."""
    return np.random.default_rng(0).integers(-999, 1000, (SIZE, ROWS, HIDDEN)).astype(np.float32)


def serve(run):
    """Times `run(rows, seed)` for each seed on standard input, and checks the sums that it gives.

    Each answer is a line with the seconds by the wall clock, and then those of processor time.
    """
    rows = random_rows()
    inboxes = np.empty_like(rows)
    sender, row = np.indices((SIZE, ROWS))
    inboxes[receiver(sender, row), row] = rows
    expected = inboxes.reshape(SIZE, TOKENS, TOP_K, HIDDEN).sum(axis=2)
    for seed in map(int, sys.stdin):
        wall, processor = perf_counter(), process_time()
        sums = run(rows, seed)
        seconds = perf_counter() - wall, process_time() - processor
        np.testing.assert_array_equal(sums, expected)
        print(*seconds, flush=True)


if __name__ == "__main__":
    serve(lambda rows, seed: ranks.run(combine, SIZE, args=(rows,), seed=seed))
