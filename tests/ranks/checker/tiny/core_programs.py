"""Random programs with cores, pipes, copies, polled data, lines, loops, timeouts and teams.

Most are made of idioms that are right, and then perhaps spoilt by a small change or two. So many
are clean, and most of the rest are only just wrong.
"""

import random
from dataclasses import dataclass, field

from tests.ranks.checker.tiny.language import COMPARE, PLACES, team_of

PIPES = ("A", "B", "C")
POLLED = ("p0", "p1", "p2", "p01", "p12", "p012")


@dataclass(eq=False)
class Lane:
    """A stretch of a rank's own program, or a kernel on one core."""

    rank: int
    stage: int
    is_core: bool
    code: list = field(default_factory=list)


class Draft:
    """Each rank goes through `stages`: 0 is its own program, and more is a launch of so many."""

    def __init__(self, rng, *stages):
        self.rng, self.pick, self.size = rng, rng.choice, len(stages)
        self.stages = [
            [[Lane(rank, n, cores > 0) for _ in range(cores or 1)] for n, cores in enumerate(own)]
            for rank, own in enumerate(stages)
        ]
        self.lanes = [lane for own in self.stages for stage in own for lane in stage]
        self.cores = [lane for lane in self.lanes if lane.is_core]
        self.taken = set()

    def finish(self, filled=0.85):
        def instructions(stage):
            if stage[0].is_core:
                return [("launch", *(tuple(lane.code) for lane in stage))]
            return stage[0].code

        code = [[i for stage in own for i in instructions(stage)] for own in self.stages]
        return code, self.rng.random() < filled

    def chance(self, share):
        return self.rng.random() < share

    def fresh(self, rank, *places):
        """One of these places that no idiom has used on that rank, if there is one."""
        place = self.pick([p for p in places if (rank, PLACES[p]) not in self.taken] or places)
        self.taken.add((rank, PLACES[place]))
        return place

    def queue(self, lane):
        return self.pick((*PIPES[:2], "A", 0) if lane.is_core else (0, 0, 0, 1))

    def pair(self, lanes=None):
        """Two lanes, of which the second does not end before the first starts."""
        two = self.rng.sample(lanes or self.lanes, 2)
        return sorted(two, key=lambda lane: lane.stage) if two[0].rank == two[1].rank else two

    def siblings(self, lane):
        return self.stages[lane.rank][lane.stage]

    # Parts of idioms

    def order(self, src, dst):
        number = self.rng.randrange(2)
        if dst == "scalar" and self.chance(0.3):
            return [("quiet", src)]
        if self.chance(0.5):
            return [("order", src, dst)]
        return [("set_flag", src, dst, number), ("wait_flag", src, dst, number)]

    def complete(self, queue):
        return [("quiet", queue)] if isinstance(queue, int) else self.order(queue, "scalar")

    def produce(self, lane, peer, cells, queue):
        value = self.rng.randint(1, 3)
        if not lane.is_core or self.chance(0.5):
            return [("put", peer, cells, value, queue)]
        late = [("put", peer, cells, "t0", queue), ("copy", (peer, cells), queue, (None, "t0"))]
        return [("store", "t0", value), self.pick(late)]

    def consume(self, lane, peer, cells):
        if lane.is_core and self.chance(0.4):
            queue = self.queue(lane)
            get = ("sum", (lane.rank, "t1"), queue, (peer, cells))
            return [get, *self.complete(queue), ("load", "t1")]
        return [("get", peer, cells)]

    def loop(self, lane, peer, slot, cmp, value):
        probes = [("read", slot, peer), ("fetch_add", peer, slot, 0)]
        if lane.is_core:
            probes += [("peek", peer, slot, "t1", self.queue(lane), self.chance(0.2))]
        return ("until", self.pick(probes), cmp, value, self.chance(0.5))

    def expect(self, lane, peer, slot, loops):
        if peer == lane.rank and not self.chance(loops):
            return ("wait", slot, ">=", 1)
        return self.loop(lane, peer, slot, self.pick([">=", "=="]), 1)

    # Idioms

    def hand_over(self, lanes=None, loops=0.2, cells=("w0", "w1"), slots=(0, 1)):
        """Data, then a signal, from one lane to another."""
        giver, taker = self.pair(lanes)
        peer = self.pick([taker.rank, taker.rank, giver.rank])
        home = giver.rank if self.chance(loops / 3) else taker.rank
        cells, slot = self.fresh(peer, *cells), self.fresh(home, *slots)
        queue, other = self.queue(giver), self.queue(giver)
        data, update = self.produce(giver, peer, cells, queue), self.pick(["add", "add", "set"])
        ways = [[*data, *self.complete(queue), (update, home, slot, 1, other)]]
        ways += [[*data, *self.complete(queue), ("fetch_add", home, slot, 1)]]
        if peer == home:
            ways += [[*data, ("fence", queue), (update, home, slot, 1, queue)]]
        if peer == home and (cells == "v0") == (slot == "g0"):
            ways += [[("put_signal", peer, cells, slot, queue)]]
        if queue in PIPES and other in PIPES:
            value = [("store", "t1", 1), (update, home, slot, "t1", other)]
            ways += [[*data, *self.order(queue, other), *value]] * 2
        giver.code += self.pick(ways)
        taker.code += [self.expect(taker, home, slot, loops), *self.consume(taker, peer, cells)]

    def pipeline(self, lane):
        """In, perhaps through a sum, and out, once or twice, with the buffers used again."""
        rank, peer, sums = lane.rank, self.rng.randrange(self.size), self.chance(0.5)
        load, work, store = self.pick([PIPES, PIPES, "AAB", "ABB", "ABA"])
        source, target = self.pick([((peer, "w0"), (rank, "w1")), ((rank, "w0"), (peer, "w1"))])
        for turn in range(self.rng.randint(1, 2)):
            lane.code += self.order(store, load) if turn else []
            lane.code += [("sum", (rank, "t0"), load, source, turn + 1)]
            if sums:
                lane.code += [*self.order(load, work), ("sum", (rank, "t1"), work, (None, "t0"), 1)]
            lane.code += self.order(work if sums else load, store)
            lane.code += [("copy", target, store, (None, "t1" if sums else "t0"))]
        if self.chance(0.5):
            lane.code += [*self.complete(store), ("get", *target)]
        elif target[0] == rank:
            self.stages[rank][-1][0].code += [("get", *target)]

    def meet(self, first, second):
        """Mostly orders what `first` has done before what `second` does. It completes nothing."""
        if first is second or self.chance(0.1):
            return
        if second in self.siblings(first) and self.chance(0.6):
            for lane in self.siblings(first):
                lane.code += [("core_sync",)]
        elif first.rank != second.rank or first.stage == second.stage:
            slot = self.fresh(second.rank, 0, 1, "l2")
            tell = [("fetch_add", second.rank, slot, 1), ("add", second.rank, slot, 1, 1)]
            first.code += [self.pick(tell)]
            second.code += [("wait", slot, ">=", 1)]

    def share_a_queue(self):
        """One lane puts, a second fences or quiets, and a third relies on that."""
        own = [lane for lane in self.lanes if lane.rank == 0]
        chain = sorted(self.rng.choices(own, k=3), key=lambda lane: lane.stage)
        peer, order = self.rng.randrange(self.size), self.pick(["fence", "quiet"])
        cells, slot = self.fresh(peer, "w0", "w1"), self.fresh(peer, 0, 1)
        chain[0].code += self.produce(chain[0], peer, cells, 0)
        self.meet(*chain[:2])
        chain[1].code += [(order, 0)]
        self.meet(*chain[1:])
        reader = self.stages[peer][-1][0]
        if self.chance(0.5):
            chain[2].code += [("put", peer, cells, 7, 0)]
        else:
            chain[2].code += [("add", peer, slot, 1, 0)]
            reader.code += [("wait", slot, ">=", 1), ("get", peer, cells)]

    def polled_data(self, loops=0.3):
        """Data that is its own flag, perhaps with other data before it."""
        giver, taker = self.pair()
        peer, queue = taker.rank, self.queue(giver)
        sent = self.pick(["p0", "p01", "p12", "p012", "p012", "p2"])
        parts = [place for place in POLLED if set(place) <= set(sent)]
        flag = self.pick([sent, *parts])
        extra = self.fresh(peer, "w0", "w1") if self.chance(0.4) else None
        if extra:
            giver.code += [("put", peer, extra, 2, queue), (self.pick(["fence", "quiet"]), queue)]
        if giver.rank == peer and self.chance(0.4):
            giver.code += [("store", sent, 1)]
        elif self.chance(0.15):
            giver.code += [("put_signal", peer, sent, 1, queue)]
            taker.code += [("wait", 1, ">=", 1)] if self.chance(0.7) else []
        else:
            giver.code += self.produce(giver, peer, sent, queue)
        if self.chance(0.25):
            giver.code += [
                ("fence", queue),
                ("put", peer, self.pick(parts), self.pick([0, 5]), queue),
            ]
        loop = ("until", ("poll", flag), "!=", 0, self.chance(0.5))
        taker.code += [loop if self.chance(loops) else ("wait_cells", flag, "!=", 0)]
        taker.code += [(self.pick(["load", "poll"]), self.pick([flag, *parts]))]
        taker.code += [("load", extra)] if extra else []

    def lock(self):
        home, lanes = self.rng.randrange(self.size), self.pair()
        for value, lane in enumerate(lanes, 1):
            queue = self.queue(lane)
            lane.code += [("until", ("compare_swap", home, "l2", 0, 1), "==", 0, self.chance(0.5))]
            lane.code += [("get", home, "w1"), ("put", home, "w1", value, queue)]
            frees = [("fetch_add", home, "l2", -1), ("compare_swap", home, "l2", 1, 0)]
            frees += [("set", home, "l2", 0, queue), ("add", home, "l2", -1, queue)]
            lane.code += [*self.complete(queue), self.pick(frees)]

    def gate_by_a_copy(self, lane):
        """What a copy from a signal saw decides, at once or on a pipe, what comes next."""
        giver = self.pick([each for each in self.lanes if each is not lane])
        peer, queue = self.pick([lane.rank, giver.rank]), self.pick(PIPES)
        cells, slot = self.fresh(peer, "w0", "w1"), self.fresh(peer, 0, 1)
        giver.code += [("put_signal", peer, cells, slot, self.queue(giver))]
        lane.code += [("sum", (lane.rank, "t0"), queue, (peer, self.pick([slot, slot, "s01"])))]
        if self.chance(0.3):
            later = self.pick(
                [("add", giver.rank, "l2", "t0", "B"), ("put", peer, "p0", "t0", "B")]
            )
            lane.code += [*self.order(queue, "B"), later]
            giver.code += [("read", "l2") if later[0] == "add" else ("poll", "p0")]
            giver.code += [("skip_if_zero",), ("get", peer, cells)]
        else:
            lane.code += [*self.complete(queue), ("load", "t0"), ("skip_if_zero",)]
            lane.code += [("get", peer, cells)]

    # Noise

    def instruction(self, lane, kinds):
        rank, peer, queue = lane.rank, self.rng.randrange(self.size), self.queue(lane)
        own = ("t0", "t1") if lane.is_core else ("w0", "w1")
        near, cell = self.pick([*own, *own, "w0"]), self.pick(["w0", "w1"])
        slot, value = self.pick([0, 0, 1]), self.pick([0, 1, 1, 2])
        polled = self.pick(POLLED)
        line, lines = self.pick(["l0", "l1", "l2"]), self.pick(["l0", "l1", "l2", "l01", "l12"])
        cmp = self.pick([">=", *COMPARE])
        ends = [self.pick([*PIPES[:2], *PIPES, "scalar"]) for _ in range(2)]
        waits = [("wait", slot, cmp, value), ("wait_any", cmp, value), ("wait_all", cmp, value)]
        choices = {
            "data": [
                ("put", peer, self.pick([cell, "w01"]), self.pick([value, near]), queue),
                ("put_signal", peer, cell, slot, queue, self.pick([value, near])),
                ("copy", (rank, near), queue, (peer, cell)),
                ("copy", (peer, cell), queue, self.pick([(None, near), value])),
                ("sum", (rank, near), queue, (None, self.pick(own)), (peer, cell), 1),
                ("get", peer, cell),
                ("load", near),
                ("store", near, value),
            ],
            "signals": [
                ("add", peer, self.pick([slot, "s01"]), self.pick([1, 1, near, "s1"]), queue),
                ("set", peer, slot, self.pick([value, near]), queue),
                ("sum", (rank, near), queue, (peer, self.pick([slot, "s01"]))),
                ("fetch_add", peer, slot, value),
                ("compare_swap", peer, slot, self.rng.randrange(2), value),
                ("read", slot, peer),
                ("write", slot, value),
                self.pick(waits),
                ("skip_if_zero",),
            ],
            "queues": [("fence", queue), ("quiet", queue)],
            "flags": [
                ("order", *ends),
                ("order", *ends),
                (self.pick(["set_flag", "wait_flag"]), *ends, self.rng.randrange(2)),
            ],
            "polled": [
                ("put", peer, polled, self.pick([value, near]), queue),
                ("sum", (rank, polled), queue, (peer, self.pick([slot, cell]))),
                ("store", polled, value),
                ("poll", polled),
                ("poll", polled),
                ("wait_cells", polled, cmp, value),
                ("load", polled),
            ],
            "lines": [
                ("set", peer // 2, lines, value, queue),
                ("add", peer // 2, lines, value, queue),
                ("write", lines, value),
                ("fetch_add", peer // 2, line, value),
                ("compare_swap", peer // 2, line, self.rng.randrange(2), value),
                ("read", line, peer // 2),
                ("copy", (rank, near), queue, (peer // 2, line)),
                ("wait", line, cmp, value),
            ],
            "idle": [("idle",), ("idle",), ("read", slot, peer), ("add", peer, slot, 1, queue)],
            "loops": [self.loop(lane, peer, slot, cmp, value)],
            "timeouts": [
                ("within", self.rng.randint(1, 3), wait)
                for wait in (*waits, ("wait_cells", polled, "!=", 0))
            ],
        }
        return self.pick(choices[self.pick([k for k in kinds if lane.is_core or k != "flags"])])

    def scatter(self, count, *kinds, lanes=None):
        for _ in range(count):
            lane = self.pick(lanes or self.lanes)
            lane.code.insert(self.rng.randint(0, len(lane.code)), self.instruction(lane, kinds))

    def spoil(self, *kinds):
        """Drops, swaps or adds an instruction, or moves one to another queue; or does nothing."""
        for _ in range(self.pick([0, 0, 1, 1, 1, 2])):
            lane = self.pick([lane for lane in self.lanes if lane.code] or self.lanes)
            code, change = lane.code, self.rng.randrange(5)
            at = self.rng.randrange(len(code) or 1)
            if not code or change < 2:
                self.scatter(1, *(kinds or ("data", "signals", "queues", "flags")))
            elif change == 2:
                del code[at]
            elif change == 3:
                code[at : at + 2] = reversed(code[at : at + 2])
            else:
                code[at] = tuple(self.pick(PIPES) if each in PIPES else each for each in code[at])


SHAPES = [
    [(0, 2, 0)],
    [(0, 2, 0)],
    [(0, 2, 0, 2, 0)],
    [(0, 2, 0), (0,)],
    [(0, 2, 0), (0,)],
    [(0, 1, 0), (0, 1, 0)],
    [(0, 2, 0), (0, 2, 0)],
]


def _draft(seed, shapes=SHAPES):
    rng = random.Random(seed)
    return Draft(rng, *rng.choice(shapes))


def pipelines(seed):
    draft = _draft(seed, [[(0, 1, 0)], [(0, 1, 0), (0,)], [(0, 1, 0, 1, 0)], [(0, 2, 0)]])
    for lane in draft.rng.sample(draft.cores, draft.rng.randint(1, len(draft.cores))):
        draft.pipeline(lane)
    draft.spoil("data", "queues", "flags")
    return draft.finish()


def tangled_pipes(seed):
    """One core with a few copies, among many flags that pair up but are set and awaited apart."""
    draft = _draft(seed, [[(0, 1, 0)], [(0, 1, 0), (0,)]])
    (lane,) = draft.cores
    draft.scatter(draft.rng.randint(2, 4), "data", "data", "data", "signals", lanes=[lane])
    draft.scatter(draft.rng.randint(0, 2), "queues", lanes=[lane])
    for number in range(draft.rng.randint(2, 7)):
        ends = draft.pick(PIPES), draft.pick([*PIPES, "scalar"])
        first, second = sorted(draft.rng.randint(0, len(lane.code)) for _ in range(2))
        lane.code.insert(second, ("wait_flag", *ends, number))
        lane.code.insert(first, ("set_flag", *ends, number))
    draft.scatter(draft.rng.randint(0, 1), "data", "signals", "queues")
    return draft.finish(filled=0.95)


def handovers(seed):
    draft = _draft(seed)
    for _ in range(draft.rng.randint(1, 2)):
        draft.hand_over(loops=0.1)
    draft.spoil()
    return draft.finish()


def shared_queues(seed):
    draft = _draft(seed, [[(0, 2, 0)], [(0, 2, 0), (0,)], [(0, 3, 0), (0,)], [(0, 2, 2, 0), (0,)]])
    draft.share_a_queue()
    if draft.chance(0.25):
        meeting = (draft.pick(["sync", "barrier", "barrier"]),)
        for rank in range(draft.size):
            lane = draft.pick([lane for lane in draft.lanes if lane.rank == rank])
            lane.code.insert(draft.rng.randint(0, len(lane.code)), meeting)
    draft.spoil("data", "queues", "queues", "signals")
    return draft.finish()


def copies_from_signals(seed):
    draft = _draft(seed)
    draft.gate_by_a_copy(draft.pick(draft.cores))
    draft.spoil("signals", "signals", "flags", "data", "idle")
    return draft.finish()


def polled(seed):
    draft = _draft(seed, [*SHAPES, [(0,), (0,)], [(0,), (0,), (0,)]])
    if seed % 4:
        draft.polled_data()
        draft.spoil("polled", "polled", "queues")
    else:
        draft.scatter(draft.rng.randint(3, 6), "polled", "polled", "polled", "queues", "idle")
    return draft.finish()


def lines(seed):
    draft = _draft(seed, [*SHAPES, [(0,), (0,)], [(0,), (0,), (0,)]])
    if seed % 2:
        for _ in range(2):
            draft.hand_over(loops=0.1, slots=("l0", "l1", "l2"))
        draft.spoil("lines")
    else:
        draft.scatter(draft.rng.randint(3, 6), "lines", "lines", "lines", "queues")
    return draft.finish()


def loops(seed):
    draft = _draft(seed, [*SHAPES, [(0,), (0,)], [(0,), (0,), (0,)]])
    if seed % 3 == 0:
        draft.lock()
    for _ in range(seed % 3):
        draft.hand_over(loops=1)
    draft.spoil("signals", "signals", "loops", "data")
    return draft.finish()


def idlers(seed):
    """`idle` in any place, and not only at the end of a turn."""
    draft = _draft(seed, [[(0, 2, 0)], [(0, 1), (0,)], [(0,), (0,)], [(2,), (0,)]])
    draft.scatter(draft.rng.randint(4, 8), "idle", "idle", "idle", "signals", "signals", "queues")
    draft.scatter(draft.rng.randint(0, 1), "polled", "loops")
    return draft.finish(filled=1)


def timeouts(seed):
    draft = _draft(seed, [*SHAPES, [(0,), (0,)], [(0,), (0,), (0,)]])
    for _ in range(draft.rng.randint(1, 2)):
        draft.hand_over(loops=0.3)
    for lane in draft.lanes:
        for at, instruction in reversed(list(enumerate(lane.code))):
            if instruction[0] == "wait":
                timed = ("within", draft.rng.randint(1, 4), instruction)
                lane.code[at : at + 1] = [timed, ("skip_if_zero",)]
    draft.scatter(draft.rng.randint(1, 3), "timeouts", lanes=[e for e in draft.lanes if e.code])
    draft.spoil("signals", "timeouts")
    return draft.finish()


def teams(seed):
    draft = _draft(seed, [[(0,), (0,), (0,)], [(0, 2, 0), (0,), (0,)], [(0, 2, 0), (0, 1, 0)]])
    members = [lane for lane in draft.lanes if lane.rank in team_of(draft.size)]
    if draft.chance(0.5):
        draft.hand_over(members, cells=("v0", "v0", "w0"), slots=("g0", "g0", 0))
    for _ in range(draft.rng.randint(1, 2)):
        ranks = team_of(draft.size) if (in_team := draft.chance(0.7)) else range(draft.size)
        # Only one lane of a rank meets, unless the others are before or after it.
        lanes = [draft.pick(draft.stages[rank])[0] for rank in ranks]
        meeting = (draft.pick(["sync", "barrier", "barrier"]), *["team"] * in_team)
        if in_team and not any(lane.is_core for lane in lanes) and draft.chance(0.2):
            meeting = ("team",)
        giver, taker = draft.rng.sample(lanes, 2)
        peer = draft.pick(ranks)
        cells = draft.fresh(peer, "w0", "w1", *["v0"] * 2 * in_team)
        giver.code += draft.produce(giver, peer, cells, draft.queue(giver))
        for lane in lanes:
            lane.code += [meeting]
        taker.code += draft.consume(taker, peer, cells)
    draft.spoil()
    return draft.finish()


def raisers(seed):
    draft = _draft(seed)
    lane = draft.pick(draft.cores)
    draft.pick([lambda: draft.pipeline(draft.pick(draft.siblings(lane))), draft.hand_over])()
    draft.scatter(draft.rng.randint(0, 2), "data", "signals", "flags", lanes=draft.siblings(lane))
    at = draft.rng.randint(0, len(lane.code))
    lane.code[at:at] = [("skip_if_zero",)] * draft.chance(0.2) + [("raise",)]
    last = draft.stages[lane.rank][-1][0]
    last.code += [("quiet", 0)] * draft.chance(0.5) + [("load", "w01"), ("read", 0)]
    return draft.finish()


def anything(seed):
    draft = _draft(seed)
    kinds = ["data", "signals", "queues", "flags", "polled", "lines", "idle", "loops", "timeouts"]
    draft.scatter(draft.rng.randint(4, 8), "signals", *draft.rng.sample(kinds, 3))
    if draft.chance(0.3):
        for lane in draft.siblings(draft.pick(draft.cores)):
            lane.code.insert(draft.rng.randint(0, len(lane.code)), ("core_sync",))
    return draft.finish()


GENERATORS = (
    pipelines,
    tangled_pipes,
    handovers,
    shared_queues,
    copies_from_signals,
    polled,
    lines,
    loops,
    idlers,
    timeouts,
    teams,
    raisers,
    anything,
)
