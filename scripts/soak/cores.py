"""Launches whose cores send tokens through scratch and pipes to a peer, and get them back."""

from typing import NamedTuple

import numpy as np

_CORES, _TOKENS, _HIDDEN = 3, 20, 16
_VARIANTS = 7


class Sample(NamedTuple):
    x: np.ndarray
    expected: dict[str, np.ndarray]


class Launches:
    """The peer adds its rank plus one to each element, which shows that it has had the tokens."""

    def __init__(self, rank, seed, delay):
        self._rank, self._delay, self._round = rank, delay, 0
        shape = _CORES, _TOKENS, _HIDDEN
        self._x, self._inbox, self._results = (
            rank.window(name, shape, np.uint16) for name in ("x", "inbox", "results")
        )
        self._arrived, self._returned = (rank.signal(name, _CORES) for name in ("arrived", "back"))
        rng = np.random.default_rng([seed, rank.id])
        marks = np.uint16([self._neighbour(index, +1) + 1 for index in range(_CORES)])
        inputs = rng.integers(1 << 16, size=(_VARIANTS, *shape), dtype=np.uint16)
        self.samples = [[Sample(x, {"tokens": x + marks[:, None, None]}) for x in inputs]]

    def play(self, sample):
        self._round += 1
        self._x.write(slice(None), sample.x)
        return {"tokens": np.stack(self._rank.launch(self._kernel, _CORES)[::-1])}

    def _kernel(self, core):
        rank, index = self._rank, core.index
        load, store = core.pipe("load"), core.pipe("store")
        tile = core.scratch("tile", (_TOKENS, _HIDDEN), np.uint16).at(slice(None))

        def pass_on(source, mark, peer, window, signal):
            core.order(store, load)
            rank.copy(tile, source.at(index), mark, via=np.add, queue=load)
            core.order(load, store)
            rank.copy(window.at(index, peer=peer), tile, queue=store)
            core.order(store, store)
            signal.add(peer, index, 1, queue=store)

        pass_on(self._x, 0, self._neighbour(index, +1), self._inbox, self._arrived)
        self._delay()
        while self._arrived.read(index) < self._round:
            rank.idle()
        pass_on(self._inbox, rank.id + 1, self._neighbour(index, -1), self._results, self._returned)
        self._returned.wait(index, "==", self._round)
        core.sync()
        return self._results.read(_CORES - 1 - index)  # what another core has waited for

    def _neighbour(self, index, direction):
        distance = 1 + index % (self._rank.size - 1)
        return (self._rank.id + direction * distance) % self._rank.size
