"""Reads a trace as a viewer would, and holds it to the rules of the trace event format."""

import json
from collections import defaultdict

FIELDS = {
    "M": {"args"},
    "X": {"cat", "ts", "dur", "args"},
    "s": {"cat", "ts", "id"},
    "f": {"cat", "ts", "id", "bp"},
    "i": {"cat", "ts", "s", "args"},
}


def nanoseconds(event):
    start = round(1000 * event["ts"])
    return start, start + round(1000 * event.get("dur", 0))


class Trace:
    """`slices` gain a `depth`, and `arrows` are pairs of the slices that their ends bind to."""

    def __init__(self, path):
        document = json.loads(path.read_text())
        self.metadata, events = document["metadata"], defaultdict(list)
        for event in document["traceEvents"]:
            assert event.keys() == FIELDS[event["ph"]] | {"ph", "name", "pid", "tid"}
            assert event.get("ts", 0) >= 0
            assert event.get("dur", 0) >= 0
            events[event["ph"]].append(event)
        self.tracks = [e["args"]["name"] for e in events["M"] if e["name"] == "thread_name"]
        self.slices, self.findings = events["X"], events["i"]
        self._nest()
        assert len({event["id"] for event in events["s"]}) == len(events["s"])
        self.arrows = []
        for tail, head in zip(events["s"], events["f"], strict=True):
            assert all(tail[key] == head[key] for key in ("id", "cat", "name"))
            assert tail["ts"] <= head["ts"]
            self.arrows.append((self._around(tail), self._around(head)))

    def named(self, name, rank):
        return [each for each in self.slices if (each["name"], each["tid"]) == (name, rank)]

    def sources(self, wait):
        return [update for update, released in self.arrows if released is wait]

    def _nest(self):
        stacks = defaultdict(list)
        for each in sorted(self.slices, key=lambda each: each["ts"]):
            assert each["cat"] in ("phase", "wait", "op")
            (start, end), ends = nanoseconds(each), stacks[each["tid"]]
            while ends and ends[-1] <= start:
                ends.pop()
            assert not ends or end <= ends[-1], "slices of one track must nest"
            each["depth"] = len(ends)
            ends.append(end)

    def _around(self, event):
        time = nanoseconds(event)[0]
        own = (each for each in self.slices if each["tid"] == event["tid"])
        around = [each for each in own if nanoseconds(each)[0] < time < nanoseconds(each)[1]]
        return max(around, key=lambda each: each["depth"])
