"""The model's states, and every step that the rules allow from each.

A thread is (rank,), or for a core (rank, the step of its launch, index). What a thread knows is
its past. Besides events, that holds the facts ("issued", event) and ("fenced", event), so that
`quiet` and `fence` cover by happens-before.

A turn of a polling loop takes the place of the turn before it, so that a loop is a cycle of
states. That loses nothing: no other thread can learn of a turn until the loop has ended.
"""

from tests.ranks.checker.tiny.language import (
    COMPARE,
    PLACES,
    SIGNALS,
    UNIT,
    as_number,
    team_of,
    words,
)
from tests.ranks.checker.tiny.memory import NOTHING, Action, Memory

# No other thread can tell when these happen, so each follows the step before it at once. A core is
# thus abandoned only before it starts, or at a call that touches memory at once or may block.
UNSEEN = {"put", "put_signal", "add", "set", "copy", "sum", "fence", "set_flag", "hold_back"}
UNSEEN |= {"launch", "jump", "skip_if_zero", "leave_if"}


class Text:
    """The program, as a flat list of steps for each thread."""

    def __init__(self, code):
        self.size, self.steps = len(code), {}
        for rank, own in enumerate(code):
            self._compile((rank,), own)
        self.idlers = {thread for thread, steps in self.steps.items() if ("idle",) in steps}

    def _compile(self, thread, instructions):
        steps = self.steps[thread] = []
        for number, instruction in enumerate(instructions):
            if instruction == ("skip_if_zero",):
                skipped = instructions[number + 1 : number + 2]
                instruction += (sum(len(_expand(thread, each)) for each in skipped),)
            elif instruction[0] == "launch":
                for index, kernel in enumerate(instruction[1:]):
                    start = [("start",)] if "raise" in words(instruction) else []
                    self._compile((*thread, len(steps), index), [*start, *kernel])
            steps += _expand(thread, instruction)
        steps += [("return",)] if thread[1:] else []


def _expand(thread, instruction):
    match instruction:
        case "barrier", *team:
            return [("quiet", None), ("sync", *team)]
        case "launch", *kernels:
            return [("launch", len(kernels)), ("join", len(kernels))]
        case "order", src, dst:
            return [("set_flag", src, dst, "own"), *_expand(thread, ("wait_flag", src, dst, "own"))]
        case "wait_flag", src, dst, number if dst != "scalar":
            return [("hold_back", src, dst, number)]
        case "peek", peer, slot, cells, queue, idles:
            copy = ("sum", (thread[0], cells), queue, (peer, slot))
            return [copy, *[("idle",)] * idles, ("quiet", queue), ("load", cells)]
        case "until", probe, cmp, value, idles:
            turn = [*_expand(thread, probe), ("leave_if", cmp, value, idles + 1)]
            turn += [("idle",)] * idles
            return [*turn, ("jump", -len(turn) - 1)]
    return [instruction]


class Blocked(Exception):
    """The step cannot happen now."""


class State:
    TABLES = (
        "at",  # thread: the number of its next step, while it runs
        "seen",  # thread: its result so far
        "known",  # thread: its past
        "sent",  # event: (its queue, the rank for which a fence orders it)
        "flying",  # event: (its action, the events that must land first, the past of its issue)
        "landed",  # event: the past of whatever follows it
        "flags",  # (core, src, dst, id): the events that its set follows
        "gates",  # pipe: the events that it has waited for
        "watched",  # thread: each (address, value) that it loaded since it was last idle
        "peeks",  # a copy from a signal since then: the (address, value) that it loaded
        "met",  # thread: the (slot, value) that its wait for two slots has met
        "waited",  # thread: the seconds that its wait has lasted
        "raised",  # rank: True, while its launch is ending with an exception
    )

    def __init__(self, code, filled, faults):
        """Every state that follows from this one adds the kinds of its faults to `faults`."""
        self.text, self.memory, self.faults = Text(code), Memory(filled, faults), faults
        vars(self).update({name: {} for name in self.TABLES})
        for rank in range(len(code)):
            self._start((rank,), NOTHING)

    def key(self):
        return self.memory.key(), *(frozenset(vars(self)[name].items()) for name in self.TABLES)

    def copy(self):
        twin = object.__new__(State)
        vars(twin).update(vars(self), memory=self.memory.copy())
        vars(twin).update({name: vars(self)[name].copy() for name in self.TABLES})
        return twin

    def results(self):
        """None unless every rank has finished."""
        return None if self._next_steps() else tuple(self.seen[r,] for r in range(self.text.size))

    def successors(self):
        """All but those in which a wait times out."""
        steps = self._next_steps()
        for thread, step in steps.items():
            if step[0] in UNSEEN:
                return self._try(State._step, thread, step)
        following = []
        for event, (_, ahead, _) in self.flying.items():
            if ahead.isdisjoint(self.flying):
                following += self._try(State._land, event)
        for thread, step in steps.items():
            if step[0] in ("sync", "core_sync", "team"):
                if (party := self._party(thread, step, steps)) and thread == party[0]:
                    following += self._try(State._meet, party, step != ("team",))
            else:
                wait = step[2] if step[0] == "within" else step
                for slot in (0, 1) if wait[0] == "wait_all" else (None,):
                    following += self._try(State._step, thread, step, slot)
        return following

    def timeouts(self):
        """The states that may follow if nothing else can move."""
        left = {
            thread: step[1] - self.waited.get(thread, 0)
            for thread, step in self._next_steps().items()
            if step[0] == "within"
        }
        for first in left:
            if left[first] == min(left.values()):
                twin = self.copy()
                twin.waited |= {each: self.waited.get(each, 0) + left[first] for each in left}
                twin._finish_step(first, 0)
                yield twin

    def _try(self, change, *arguments):
        twin = self.copy()
        try:
            change(twin, *arguments)
        except Blocked:
            return []
        return [twin]

    # Threads

    def _next_steps(self):
        steps = self.text.steps
        return {each: steps[each][n] for each, n in self.at.items() if n < len(steps[each])}

    def _start(self, thread, past):
        self.at[thread], self.seen[thread], self.known[thread] = 0, (), past

    def _finish_step(self, thread, result=None):
        self.at[thread] += 1
        self.seen[thread] += () if result is None else (result,)
        self.met.pop(thread, None)
        self.waited.pop(thread, None)

    def _party(self, thread, step, steps):
        """The threads that meet at this step, if all have come."""
        there = sorted(each for each in steps if steps[each] == step)
        if step == ("core_sync",):
            cores = sorted(each for each in self.text.steps if each[:2] == thread[:2])
            return cores if set(cores) <= set(there) else None
        members = team_of(self.text.size) if "team" in step else range(self.text.size)
        return there if [each[0] for each in there] == sorted(members) else None

    def _meet(self, party, orders):
        shared = NOTHING.union(*(self.known[thread] for thread in party if orders))
        for thread in party:
            self.known[thread] |= shared
            self._finish_step(thread)

    def _abandon_launch(self, thread):
        self.raised[thread[0]] = True
        cores = [core for core in self.known if core[:2] == thread[:2]]
        done = NOTHING.union(*map(self.known.get, cores))
        for core in self.at.keys() & cores:
            self.at[core], self.known[core] = len(self.text.steps[core]) - 1, done
            self.met.pop(core, None)
            self.waited.pop(core, None)

    def _return(self, core):
        self._await(core, self._issued(core, lambda queue: queue[0] == core))
        if core[0] not in self.raised and any(flag[0] == core for flag in self.flags):
            self.faults.add("flag")
        self._at_once(core, Action("free", self._targets(core, None, "t01"), (0,)))
        del self.at[core]

    def _join(self, thread, count):
        cores = [(*thread, self.at[thread] - 1, index) for index in range(count)]
        if any(core in self.at for core in cores):
            raise Blocked
        self.known[thread] = NOTHING.union(*map(self.known.pop, cores))
        results = tuple(map(self.seen.pop, cores))
        return 0 if self.raised.pop(thread[0], False) else results

    # Places

    def _addresses(self, thread, peer, place):
        array, numbers = PLACES[place]
        owner = thread if array == "t" else thread[0] if peer is None else peer
        return tuple((owner, array, number) for number in numbers)

    def _targets(self, thread, peer, place):
        return tuple((each, n) for n, each in enumerate(self._addresses(thread, peer, place)))

    def _source(self, thread, source):
        if isinstance(source, int):
            return source
        return self._addresses(thread, *(source if isinstance(source, tuple) else (None, source)))

    # What lands later

    def _queue(self, thread, queue):
        return thread[0] if isinstance(queue, int) else thread, queue

    def _issued(self, thread, is_wanted, fact="issued"):
        known = self.known[thread]
        return frozenset(
            event
            for event, (queue, _) in self.sent.items()
            if is_wanted(queue) and (fact, event) in known
        )

    def _held_by(self, thread, queue):
        queue = self._queue(thread, queue)
        return self._issued(thread, queue.__eq__) | self.gates.get(queue, NOTHING)

    def _issue(self, thread, queue, peer, actions, then=None):
        """One call: these actions in any order, and `then` after them all."""
        call, queue = (thread, self.at[thread]), self._queue(thread, queue)
        loaded = [a for each in actions[0].sources if not isinstance(each, int) for a in each]
        if any(owner not in (thread, thread[0]) for owner, _, _ in loaded):
            peer = None
        fenced = self._issued(thread, queue.__eq__, "fenced") if peer is not None else ()
        ahead = self.gates.get(queue, NOTHING) | {e for e in fenced if self.sent[e][1] == peer}
        events = [(call, part) for part in range(len(actions) + bool(then))]
        past = self.known[thread].difference(events) | {("issued", event) for event in events}
        self.known[thread] = past
        for event, action in zip(events, [*actions, then], strict=False):
            self.sent[event] = queue, peer
            self.flying[event] = action, ahead.union(events[:-1] if action is then else ()), past
            self.landed.pop(event, None)
            if thread in self.text.idlers and _slots_loaded(action):
                self.peeks[event] = NOTHING

    def _issue_copy(self, thread, queue, peer, cells, sources, sums=False, then=None):
        units = {}
        for address, position in self._targets(thread, peer, cells):
            unit = address[2] // UNIT if address[1] == "p" else 0
            units[unit] = (*units.get(unit, ()), (address, position))
        sources = tuple(self._source(thread, source) for source in sources)
        actions = [Action("store", targets, sources, sums) for targets in units.values()]
        self._issue(thread, queue, peer, actions, then)

    def _land(self, event):
        action, ahead, past = self.flying.pop(event)
        if event in self.peeks:
            self.peeks[event] = frozenset((a, self.memory.value(a)) for a in _slots_loaded(action))
        past = past.union(*(self.landed[other] for other in ahead))
        self.landed[event] = self.memory.apply(event, action, past)

    def _await(self, thread, events):
        if not events.isdisjoint(self.flying):
            raise Blocked
        self.known[thread] = self.known[thread].union(*(self.landed[event] for event in events))

    # What happens at once

    def _at_once(self, thread, action, part=0):
        event = (thread, self.at[thread]), part
        self.known[thread] = self.memory.apply(event, action, self.known[thread])

    def _watch(self, thread, addresses):
        values = [self.memory.value(address) for address in addresses]
        if thread in self.text.idlers:
            pairs = zip(addresses, values, strict=True)
            self.watched[thread] = self.watched.get(thread, NOTHING).union(pairs)
        return values

    def _observe(self, thread, peer, slot, role="load", amount=0):
        slots = self._addresses(thread, peer, slot)
        (value,) = self._watch(thread, slots)
        targets = () if role == "load" else self._targets(thread, peer, slot)
        action = Action(role, targets, (amount, slots))
        self._at_once(thread, action, part=slot)
        return value

    def _poll(self, thread, cells):
        addresses = self._addresses(thread, None, cells)
        self.known[thread] = self.known[thread].union(*map(self.memory.lesson, addresses))
        return as_number(self._watch(thread, addresses))

    def _holds(self, thread, peer, place, cmp, value):
        addresses = self._addresses(thread, peer, place)
        return all(COMPARE[cmp](self.memory.value(address), value) for address in addresses)

    def _idle(self, thread):
        peeks = [event for event in self.peeks if event[0][0] == thread]
        watched = self.watched.pop(thread, NOTHING).union(*map(self.peeks.pop, peeks))
        if incomplete := set(peeks) - self.known[thread]:
            if not incomplete.isdisjoint(self.flying):
                raise Blocked
        elif watched and all(self.memory.value(address) == value for address, value in watched):
            raise Blocked

    # Steps

    def _step(self, thread, step, slot=None):
        match step:
            case ("raise",):
                self._abandon_launch(thread)
            case ("return",):
                self._return(thread)
            case "within", _, wait:
                if (result := self._wait(thread, wait, slot)) is not None:
                    self._finish_step(thread, 1 + result)
            case (("wait" | "wait_any" | "wait_all" | "wait_cells"), *_):
                if (result := self._wait(thread, step, slot)) is not None:
                    self._finish_step(thread, result)
            case _:
                self._finish_step(thread, self._execute(thread, step))

    def _wait(self, thread, wait, chosen):
        """Returns None if it has only met one of its two slots."""
        match wait:
            case "wait", slot, cmp, value if self._holds(thread, None, slot, cmp, value):
                return self._observe(thread, None, slot)
            case "wait_cells", cells, cmp, value if self._holds(thread, None, cells, cmp, value):
                return self._poll(thread, cells)
            case "wait_any", cmp, value:
                if met := [slot for slot in (0, 1) if self._holds(thread, None, slot, cmp, value)]:
                    self._watch(thread, self._addresses(thread, None, "s01"))
                    for slot in met:
                        self._observe(thread, None, slot)
                    return sum(1 << slot for slot in met)
            case "wait_all", cmp, value:
                met = dict(self.met.get(thread, ()))
                if chosen not in met and self._holds(thread, None, chosen, cmp, value):
                    met[chosen] = self._observe(thread, None, chosen)
                    self.met[thread] = tuple(met.items())
                    return as_number([met[0], met[1]]) if len(met) == 2 else None
        raise Blocked

    def _execute(self, thread, step):
        """Returns what the thread saw, if anything."""
        match step:
            case "put", peer, cells, value, queue:
                self._issue_copy(thread, queue, peer, cells, [value])
            case "put_signal", peer, cells, slot, queue, *value:
                add = Action("add", self._targets(thread, peer, slot), (1,))
                self._issue_copy(thread, queue, peer, cells, value or [3], then=add)
            case ((("copy" | "sum") as name), (peer, cells), queue, *sources):
                self._issue_copy(thread, queue, peer, cells, sources, sums=name == "sum")
            case ((("add" | "set") as role), peer, slots, value, queue):
                sources, targets = (
                    (self._source(thread, value),),
                    self._targets(thread, peer, slots),
                )
                self._issue(thread, queue, peer, [Action(role, (t,), sources) for t in targets])
            case (("get" | "load"), *peer, cells):
                addresses = self._addresses(thread, peer[0] if peer else None, cells)
                self._at_once(thread, Action("load", (), (addresses,)))
                return as_number(map(self.memory.value, addresses))
            case ((("store" | "write") as role), place, value):
                self._at_once(thread, Action(role, self._targets(thread, None, place), (value,)))
            case "poll", cells:
                return self._poll(thread, cells)
            case "read", slot, *peer:
                return self._observe(thread, peer[0] if peer else None, slot)
            case "fetch_add", peer, slot, value:
                return self._observe(thread, peer, slot, "add", value)
            case "compare_swap", peer, slot, expected, value:
                role = "swap" if self._holds(thread, peer, slot, "==", expected) else "load"
                return self._observe(thread, peer, slot, role, value - expected)
            case "fence", queue:
                covered = self._issued(thread, self._queue(thread, queue).__eq__)
                self.known[thread] |= {("fenced", event) for event in covered}
            case "quiet", None:
                self._await(thread, self._issued(thread, lambda q: q[0] in (thread, thread[0])))
            case "quiet", queue:
                self._await(thread, self._held_by(thread, queue))
            case "set_flag", src, dst, number:
                if (thread, src, dst, number) in self.flags:
                    self.faults.add("flag")
                self.flags[thread, src, dst, number] = self._held_by(thread, src)
            case (("wait_flag" | "hold_back"), src, dst, number):
                if (events := self.flags.pop((thread, src, dst, number), None)) is None:
                    self.faults.add("flag")
                elif dst == "scalar":
                    self._await(thread, events)
                else:
                    self.gates[thread, dst] = self.gates.get((thread, dst), NOTHING) | events
            case "launch", count:
                for index in range(count):
                    self._start((*thread, self.at[thread], index), self.known[thread])
            case "join", count:
                return self._join(thread, count)
            case ("start",):
                pass
            case ("idle",):
                self._idle(thread)
            case "skip_if_zero", distance:
                self.at[thread] += distance if self.seen[thread][-1:] == (0,) else 0
            case "leave_if", cmp, value, distance:
                if COMPARE[cmp](self.seen[thread][-1], value):
                    self.at[thread] += distance
                else:
                    self.seen[thread] = self.seen[thread][:-1]
            case "jump", distance:
                self.at[thread] += distance
            case _:
                raise ValueError(f"{step} is no instruction")
        return None


def _slots_loaded(action):
    places = [source for source in action.sources if not isinstance(source, int)]
    return [address for place in places for address in place if address[1] in SIGNALS]
