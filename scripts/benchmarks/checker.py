"""Checked single-row copies a second: a combine on 4 simulated ranks, with every check on.

Each rank sends its rows one at a time to the three others, and sums each token's four rows once
they have arrived. Give `--peer` a command that prints its own rate for the same work on its last
line, and the two take turns.
"""

import argparse
import shlex
import subprocess
from statistics import median
from time import perf_counter

import numpy as np

import ranks

SIZE, ROWS, HIDDEN, TOP_K = 4, 128, 1024, 4


def combine(rank, rows):
    inbox = rank.window("inbox", (ROWS, HIDDEN), np.float32)
    arrived = rank.signal("arrived", ROWS // TOP_K)
    for row in range(ROWS):
        peer = (rank.id + 1 + row % (SIZE - 1)) % SIZE
        inbox.put_signal(peer, row, rows[rank.id, row], arrived, row // TOP_K)
    sums = []
    for token in range(ROWS // TOP_K):
        arrived.wait(token, "==", TOP_K)
        sums.append(inbox.read(slice(token * TOP_K, (token + 1) * TOP_K)).sum(axis=0))
    return sums


def random_rows():
    return np.random.default_rng(0).standard_normal((SIZE, ROWS, HIDDEN), np.float32)


def our_rate(rows, clock=perf_counter):
    """The median over one schedule of each of the four policies, twice."""
    row = np.arange(ROWS)
    sent = np.stack([rows[(me - 1 - row % (SIZE - 1)) % SIZE, row] for me in range(SIZE)])
    seconds = []
    for seed in range(8):
        start = clock()
        sums = ranks.run(combine, SIZE, args=(rows,), seed=seed)
        seconds.append(clock() - start)
        np.testing.assert_array_equal(sums, sent.reshape(SIZE, -1, TOP_K, HIDDEN).sum(axis=2))
    return SIZE * ROWS / median(seconds)


def peer_rate(command):
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise SystemExit(f"the peer failed:\n{done.stderr}")
    return float(done.stdout.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--repeats", type=int, default=3, help="turns of each")
    options = parser.parse_args()
    rows = random_rows()
    ours, theirs = [], []
    for _ in range(options.repeats):
        ours.append(our_rate(rows))
        theirs += [peer_rate(options.peer)] if options.peer else []
    print(f"checked single-row copies a second, {SIZE} ranks: {median(ours):,.0f}")
    if theirs:
        print(f"the peer: {median(theirs):,.1f}; ratio {median(ours) / median(theirs):.0f}x")


if __name__ == "__main__":
    main()
