"""Runs a tiny program on `ranks`."""

import numpy as np

import ranks
from tests.ranks.checker.tiny.language import (
    COMPARE,
    LENGTHS,
    PLACES,
    SIGNALS,
    UNIT,
    as_number,
    team_of,
    words,
)


class Raised(Exception):
    pass


def program(rank, code, filled, prefix=""):
    """Returns all that the rank saw. With a `prefix` for each, one job can run many programs."""
    used = words(code)
    used |= {PLACES[word][0] for word in used if word in PLACES}
    fill, unit = 0 if filled else None, 4 * UNIT
    arrays = {
        "w": rank.window(prefix + "w", (1, LENGTHS["w"]), np.int32, fill=fill),
        "s": rank.signal(prefix + "s", LENGTHS["s"], np.uint8),
    }
    if "p" in used:
        shape = (1, LENGTHS["p"])
        arrays["p"] = rank.window(prefix + "p", shape, np.int32, fill=0, atomic_bytes=unit)
    if "l" in used:
        arrays["l"] = rank.signal(prefix + "l", LENGTHS["l"], line_bytes=unit)
    team = None
    if used & {"team", "v", "g"} and rank.id in team_of(rank.size):
        team = rank.team(team_of(rank.size))
        arrays["v"] = team.window("w", (1, LENGTHS["v"]), np.int32, fill=fill)
        arrays["g"] = team.signal("s", LENGTHS["g"])
    return Thread(rank, team, arrays, fill).run(code[rank.id])


class Thread:
    """A rank's own program or one of its cores, with a method for each instruction."""

    def __init__(self, rank, team, arrays, fill, core=None):
        self.rank, self.team, self.arrays, self.fill, self.core = rank, team, arrays, fill, core

    def run(self, instructions):
        seen, skip = [], False
        for name, *arguments in instructions:
            if skip or name == "skip_if_zero":
                skip = not skip and seen[-1:] == [0]
            elif (result := self.method(name)(*arguments)) is not None:
                seen.append(result)
        return tuple(seen)

    def method(self, name):
        return getattr(self, "do_" + name)

    def find(self, place, peer=None):
        """The window or signal, the index in it, and the peer as its team numbers it."""
        array, numbers = PLACES[place]
        part = slice(numbers.start, numbers.stop)
        if array in "vg" and peer is not None:
            peer = team_of(self.rank.size).index(peer)
        if array in SIGNALS:
            return self.arrays[array], part if len(numbers) > 1 else numbers.start, peer
        return self.arrays[array], (0, part), None if array == "t" else peer

    def at(self, peer, place):
        array, index, peer = self.find(place, peer)
        return array.at(index, peer=peer)

    def source(self, source):
        return source if isinstance(source, int) else self.at(*source)

    def value(self, value):
        return value if isinstance(value, int) else self.at(None, value)

    def queue(self, queue):
        if isinstance(queue, int):
            return queue
        return self.core.scalar if queue == "scalar" else self.core.pipe(queue)

    def do_put(self, peer, cells, value, queue):
        window, index, peer = self.find(cells, peer)
        window.put(peer, index, self.value(value), queue=self.queue(queue))

    def do_put_signal(self, peer, cells, slot, queue, value=3):
        window, index, peer = self.find(cells, peer)
        signal, slot, _ = self.find(slot)
        window.put_signal(peer, index, self.value(value), signal, slot, queue=self.queue(queue))

    def do_add(self, peer, slots, value, queue):
        signal, slots, peer = self.find(slots, peer)
        signal.add(peer, slots, self.value(value), queue=self.queue(queue))

    def do_set(self, peer, slots, value, queue):
        signal, slots, peer = self.find(slots, peer)
        signal.set(peer, slots, self.value(value), queue=self.queue(queue))

    def do_copy(self, dst, queue, source):
        self.rank.copy(self.at(*dst), self.source(source), queue=self.queue(queue))

    def do_sum(self, dst, queue, *sources):
        places = [self.source(source) for source in sources]
        self.rank.copy(self.at(*dst), *places, via=total, queue=self.queue(queue))

    def do_get(self, peer, cells):
        window, index, peer = self.find(cells, peer)
        return as_number(window.get(peer, index))

    def do_load(self, cells):
        window, index, _ = self.find(cells)
        return as_number(window.read(index))

    def do_store(self, cells, value):
        window, index, _ = self.find(cells)
        window.write(index, value)

    do_write = do_store

    def do_poll(self, cells):
        window, index, _ = self.find(cells)
        return as_number(window.poll(index))

    def do_wait_cells(self, cells, cmp, value, timeout=None):
        window, index, _ = self.find(cells)
        return as_number(window.wait(index, cmp, value, timeout=timeout))

    def do_read(self, slot, peer=None):
        signal, slot, peer = self.find(slot, peer)
        return signal.read(slot, peer=peer)

    def do_fetch_add(self, peer, slot, value):
        signal, slot, peer = self.find(slot, peer)
        return signal.fetch_add(peer, slot, value)

    def do_compare_swap(self, peer, slot, expected, value):
        signal, slot, peer = self.find(slot, peer)
        return signal.compare_swap(peer, slot, expected, value)

    def do_wait(self, slot, cmp, value, timeout=None):
        signal, slot, _ = self.find(slot)
        return signal.wait(slot, cmp, value, timeout=timeout)

    def do_wait_any(self, cmp, value, timeout=None):
        met = self.arrays["s"].wait_any([0, 1], cmp, value, timeout=timeout)
        return sum(1 << int(slot) for slot in met)

    def do_wait_all(self, cmp, value, timeout=None):
        return as_number(self.arrays["s"].wait([0, 1], cmp, value, timeout=timeout))

    def do_peek(self, peer, slot, cells, queue, idles):
        dst, queue = self.at(None, cells), self.queue(queue)
        self.rank.copy(dst, self.at(peer, slot), via=total, queue=queue)
        if idles:
            self.rank.idle()
        self.rank.quiet(queue)
        return self.do_load(cells)

    def do_fence(self, queue):
        self.rank.fence(self.queue(queue))

    def do_quiet(self, queue):
        self.rank.quiet(self.queue(queue))

    def do_set_flag(self, src, dst, number):
        self.core.set_flag(self.queue(src), self.queue(dst), number)

    def do_wait_flag(self, src, dst, number):
        self.core.wait_flag(self.queue(src), self.queue(dst), number)

    def do_order(self, src, dst):
        self.core.order(self.queue(src), self.queue(dst))

    def do_sync(self, team=None):
        (self.team if team else self.rank).sync()

    def do_barrier(self, team=None):
        (self.team if team else self.rank).barrier()

    def do_core_sync(self):
        self.core.sync()

    def do_team(self):
        self.rank.team(team_of(self.rank.size))

    def do_idle(self):
        self.rank.idle()

    def do_raise(self):
        raise Raised

    def do_launch(self, *kernels):
        def kernel(core):
            scratch = core.scratch("t", (1, LENGTHS["t"]), np.int32, fill=self.fill)
            thread = Thread(self.rank, self.team, {**self.arrays, "t": scratch}, self.fill, core)
            return thread.run(kernels[core.index])

        try:
            return tuple(self.rank.launch(kernel, len(kernels)))
        except Raised:
            return 0

    def do_until(self, probe, cmp, value, idles):
        look, arguments, compare = self.method(probe[0]), probe[1:], COMPARE[cmp]
        while not compare(seen := look(*arguments), value):
            if idles:
                self.rank.idle()
        return seen

    def do_within(self, seconds, wait):
        try:
            return 1 + self.method(wait[0])(*wait[1:], timeout=seconds)
        except ranks.Timeout:
            return 0


def total(*arrays):
    return np.int32(sum(int(np.sum(array)) for array in arrays))
