"""A flag ends a line of 128 bytes, on a path that delivers each half of a line on its own."""

import numpy as np

import ranks

DATA = list(range(100, 115))


def broken(rank: ranks.Rank) -> None:
    line = rank.window("line", 16, np.int64, fill=0, atomic_bytes=64)  # right if this is 128
    if rank.id == 0:
        line.put(1, slice(None), [*DATA, 1])
    elif rank.id == 1:
        line.wait(15, "==", 1)
        line.read(slice(15))


def fixed(rank: ranks.Rank) -> None:
    words = rank.window("words", (15, 2), np.int32, fill=0, atomic_bytes=64)
    if rank.id == 0:
        words.put(1, slice(None), [[value, 1] for value in DATA])  # a flag in every 8 bytes
    elif rank.id == 1:
        words.wait((slice(None), 1), "==", 1)
        assert words.read((slice(None), 0)).tolist() == DATA
