"""Random tiny programs, and a slow model of the memory model that enumerates all their runs.

The model shares no code with `ranks`: it keeps every event, and the set of all that precede each.
"""

import operator
import random

import numpy as np

COMPARE = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge, "<": operator.lt}
CELLS = {"left": [0], "right": [1], "both": [0, 1]}


def random_code(seed):
    """For each rank a list of instructions. Half are built from idioms, so that many are clean."""
    rng = random.Random(seed)
    size = rng.choice([2, 2, 3])
    code = [[] for _ in range(size)]
    for _ in range(rng.randint(1, 3) if seed % 2 else 0):
        sender, receiver, cells = rng.randrange(size), rng.randrange(size), rng.choice(list(CELLS))
        slot, order = rng.randrange(2), rng.choice(["fence", "fence", "quiet"])
        code[sender] += [("put", receiver, cells, 1, 0), (order, 0), ("add", receiver, slot, 1, 0)]
        code[receiver] += [("wait", slot, ">=", rng.choice([1, 1, 1, 2])), ("get", receiver, cells)]
    for _ in range(rng.randint(0, 2) if seed % 2 else rng.randint(4, 8)):
        instruction = _random_instruction(rng, size)
        for own in code if instruction[0] in ("sync", "barrier") else [rng.choice(code)]:
            own.insert(rng.randint(0, len(own)), instruction)
    return code, rng.random() < 0.7


def crowded_code(seed):
    """Three ranks that all work on rank 0's counters: many orders, and few that matter."""
    rng = random.Random(seed)
    code = [[], [], []]
    for _ in range(rng.randint(6, 10)):
        rank, slot, value = rng.randrange(3), rng.randrange(4) // 3, rng.randint(1, 3)
        wait = ("wait", slot, rng.choice(["==", ">=", ">=", "!="]), value)
        updates = [("add", 0, slot, rng.randint(1, 2), 0)] * 4 + [("add", 1, 0, 1, 0), ("fence", 0)]
        updates += [("set", 0, slot, value, 0), ("fetch_add", 0, slot, value % 2), ("quiet", 0)]
        updates += [("compare_swap", 0, slot, value - 1, value), ("skip_if_zero",)]
        own = [wait, wait, ("wait_any", ">=", value), ("read", slot), ("add", 1, 0, 1, 0)]
        choices = (own, [*updates, ("wait", 0, ">=", 1)], updates)
        code[rank].append(rng.choice(choices[rank]))
    return code, True


def _random_instruction(rng, size):
    peer, slot, queue = rng.randrange(size) // 2, rng.randrange(3) // 2, rng.randrange(5) // 4
    cells, value = rng.choice(list(CELLS)), rng.choice([1, 1, 2, 0])
    cmp = rng.choice(list(COMPARE))
    return rng.choice(
        [
            ("put", peer, cells, value, queue),
            ("put_signal", peer, cells, slot, queue),
            ("get", peer, cells),
            ("store", cells, value),
            ("add", peer, slot, rng.choice([1, 1, 1, 2, 0, -1]), queue),
            ("add", peer, slot, 1, queue),
            ("set", peer, slot, value, queue),
            ("fetch_add", peer, slot, value),
            ("compare_swap", peer, slot, rng.randrange(2), value),
            ("read", slot),
            ("write", slot, 0),
            ("wait", slot, cmp, value),
            ("wait_any", cmp, value),
            ("wait_all", cmp, value),
            ("skip_if_zero",),
            (rng.choice(["fence", "quiet"]), queue),
            (rng.choice(["sync", "barrier"]),),
        ]
    )


def program(rank, code, filled):
    """Runs the instructions on `ranks`, and returns all that they saw."""
    window = rank.window("w", (1, 2), np.int32, fill=0 if filled else None)
    signal = rank.signal("s", 2, np.uint8)

    def at(cells):
        return 0, slice(CELLS[cells][0], CELLS[cells][-1] + 1)

    calls = {
        "put": lambda peer, cells, value, q: window.put(peer, at(cells), value, queue=q),
        "put_signal": lambda p, cells, s, q: window.put_signal(p, at(cells), 3, signal, s, queue=q),
        "get": lambda peer, cells: int(window.get(peer, at(cells)).sum()),
        "store": lambda cells, value: window.write(at(cells), value),
        "add": lambda peer, slot, value, q: signal.add(peer, slot, value, queue=q),
        "set": lambda peer, slot, value, q: signal.set(peer, slot, value, queue=q),
        "wait_any": lambda cmp, value: sum(
            1 << int(s) for s in signal.wait_any([0, 1], cmp, value)
        ),
        "wait_all": lambda cmp, value: int(signal.wait([0, 1], cmp, value) @ np.array([1, 256])),
    }
    seen, skip = [], False
    for name, *arguments in code[rank.id]:
        if skip or name == "skip_if_zero":
            skip = not skip and seen[-1:] == [0]
            continue
        call = calls.get(name) or getattr(signal, name, None) or getattr(rank, name)
        if (result := call(*arguments)) is not None:
            seen.append(result)
    return tuple(seen)


class TooLarge(Exception):
    pass


def enumerate_runs(code, filled, most_states=4000):
    """The kinds of fault that any run shows, and the results of every run that ends."""
    kinds, results, visited, todo = set(), set(), set(), [_State(code, filled)]
    while todo:
        state = todo.pop()
        following = list(state.successors())
        if not following:
            kinds |= state.faults()
            if not state.is_stuck():
                results.add(tuple(state.seen))
        for each in following:
            if (key := each.key()) not in visited:
                visited.add(key)
                todo.append(each)
        if len(visited) > most_states:
            raise TooLarge
    return kinds, results


class _State:
    """Every field is a dict, or a list by rank, of immutable values."""

    def __init__(self, code, filled):
        expanded = {"barrier": (("quiet", None), ("sync",))}
        self.todo = [tuple(expanded.get(i[0], (i,)) for i in c) for c in code]
        self.seen = [()] * len(code)
        self.known = [frozenset()] * len(code)
        self.sent = [()] * len(code)  # (event, queue, peer), or (None, queue, None) for a fence
        self.count = [0] * len(code)
        self.latched = [()] * len(code)
        self.flying = {}  # event: (instruction, the events that must land first, its issuer's past)
        self.events = {}  # event: (place, role, value, all that precedes it)
        self.cells = {(r, c): 0 for r in range(len(code)) for c in (0, 1) if filled}
        self.slots = {}  # (rank, slot): (value, what an observer learns)
        self.found = {}

    def key(self):
        return tuple(
            frozenset(field.items()) if isinstance(field, dict) else tuple(field)
            for field in vars(self).values()
        )

    def copy(self):
        twin = object.__new__(_State)
        vars(twin).update({name: field.copy() for name, field in vars(self).items()})
        return twin

    def is_stuck(self):
        return any(self.todo)

    def faults(self):
        kinds = set(self.found) | ({"deadlock"} if self.is_stuck() else set())
        for a, (places, role, value, past) in self.events.items():
            for b, (other_places, other_role, other_value, other_past) in self.events.items():
                if a != b and places & other_places and a not in other_past and b not in past:
                    if role == "store":
                        kinds.add("race")
                    sets_differ = other_role == "set" and value != other_value
                    if role == "write" or (role == "set" and (other_role == "add" or sets_differ)):
                        kinds.add("signal-race")
        return kinds

    def successors(self):
        for event, (instruction, ahead, past) in self.flying.items():
            if not any(other in self.flying for other in ahead):
                twin = self.copy()
                del twin.flying[event]
                twin._apply(event, instruction, past | twin._closure(ahead))
                yield twin
        if all(own and own[0][0] == ("sync",) for own in self.todo):
            twin = self.copy()
            twin.known = [frozenset().union(*self.known)] * len(self.todo)
            twin.todo = [own[1:] for own in self.todo]
            yield twin
        for rank, own in enumerate(self.todo):
            for choice in range(2 if own and own[0][0][0] == "wait_all" else len(own[:1])):
                twin = self.copy()
                twin.todo[rank] = (own[0][1:], *own[1:]) if own[0][1:] else own[1:]
                if twin._execute(rank, own[0][0], choice):
                    yield twin

    def _closure(self, events):
        return frozenset(events).union(*(self.events[event][3] for event in events))

    def _new_event(self, rank):
        self.count[rank] += 1
        return rank, self.count[rank]

    def _issue(self, rank, instruction, queue, ahead=()):
        peer, event, sent = instruction[1], self._new_event(rank), self.sent[rank]
        fence = max((n for n, each in enumerate(sent) if each == (None, queue, None)), default=0)
        ahead += tuple(e for e, q, p in sent[:fence] if (q, p) == (queue, peer))
        self.flying[event] = instruction, ahead, self.known[rank]
        self.sent[rank] += ((event, queue, peer),)
        return event

    def _observe(self, rank, peer, slot):
        value, learnt = self.slots.get((peer, slot), (0, frozenset()))
        self.known[rank] |= learnt
        return value

    def _at_once(self, rank, *instruction):
        event = self._new_event(rank)
        self._apply(event, instruction, self.known[rank])
        self.known[rank] |= {event}

    def _apply(self, event, instruction, past):
        role, peer, where, value = instruction
        if role in ("store", "load"):
            places = frozenset((peer, cell) for cell in CELLS[where])
            self.cells |= dict.fromkeys(places, value) if role == "store" else {}
        else:
            places = frozenset([(peer, "slot", where)])
            held, learnt = self.slots.get((peer, where), (0, frozenset()))
            if role != "atomic load":
                exact = held + value if role == "add" else value
                learnt = (learnt if role == "add" else frozenset()) | past | {event}
                self.slots[peer, where] = exact % 256, learnt
                self.found |= {} if 0 <= exact < 256 else {"overflow": True}
        self.events[event] = places, role, value, past

    def _execute(self, rank, instruction, choice):
        """Returns False if the instruction cannot happen now."""
        held = [self.slots.get((rank, slot), (0,))[0] for slot in (0, 1)]
        result = None
        match instruction:
            case "put", peer, cells, value, queue:
                self._issue(rank, ("store", peer, cells, value), queue)
            case "put_signal", peer, cells, slot, queue:
                put = self._issue(rank, ("store", peer, cells, 3), queue)
                self._issue(rank, ("add", peer, slot, 1), queue, (put,))
            case ((("add" | "set") as role), peer, slot, value, queue):
                role = "atomic load" if (role, value) == ("add", 0) else role
                self._issue(rank, (role, peer, slot, value), queue)
            case "get", peer, cells:
                values = [self.cells.get((peer, cell)) for cell in CELLS[cells]]
                self.found |= {"uninitialized": True} if None in values else {}
                result = sum(value or 0 for value in values)
                self._at_once(rank, "load", peer, cells, 0)
            case "store", cells, value:
                self._at_once(rank, "store", rank, cells, value)
            case "write", slot, value:
                self._at_once(rank, "write", rank, slot, value)
            case "fetch_add", peer, slot, value:
                result = self._observe(rank, peer, slot)
                self._at_once(rank, "add" if value else "atomic load", peer, slot, value)
            case "compare_swap", peer, slot, expected, value:
                result = self._observe(rank, peer, slot)
                role = "add" if result == expected else "atomic load"
                self._at_once(rank, role, peer, slot, value - result)
            case "read", slot:
                result = self._observe(rank, rank, slot)
            case "wait", slot, cmp, value:
                if not COMPARE[cmp](result := self._observe(rank, rank, slot), value):
                    return False
            case "wait_any", cmp, value:
                met = [slot for slot in (0, 1) if COMPARE[cmp](held[slot], value)]
                if not (result := sum(1 << slot for slot in met)):
                    return False
                for slot in met:
                    self._observe(rank, rank, slot)
            case "wait_all", cmp, value:
                latched = dict(self.latched[rank])
                if choice in latched or not COMPARE[cmp](held[choice], value):
                    return False
                latched[choice] = self._observe(rank, rank, choice)
                if len(latched) == 2:
                    result, latched = latched[0] + 256 * latched[1], {}
                else:
                    self.todo[rank] = ((instruction,), *self.todo[rank])
                self.latched[rank] = tuple(latched.items())
            case "fence", queue:
                self.sent[rank] += ((None, queue, None),)
            case "quiet", queue:
                mine = [e for e, q, _ in self.sent[rank] if e and queue in (q, None)]
                if any(event in self.flying for event in mine):
                    return False
                self.known[rank] |= self._closure(mine)
            case ("skip_if_zero",):
                if self.seen[rank][-1:] == (0,):
                    self.todo[rank] = self.todo[rank][1:]
            case ("sync",):
                return False
        self.seen[rank] += () if result is None else (result,)
        return True
