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
    """`slices` gain a `rank`, `depth` and `parent`. `arrows` are pairs of an update and a wait."""

    def __init__(self, path):
        document = json.loads(path.read_bytes())
        self.metadata, events = document["metadata"], defaultdict(list)
        for event in document["traceEvents"]:
            assert event.keys() == FIELDS[event["ph"]] | {"ph", "name", "pid", "tid"}
            assert event.get("ts", 0) >= 0
            assert event.get("dur", 1) > 0
            event["rank"] = event["tid"] - 1
            events[event["ph"]].append(event)
        self.tracks = [e["args"]["name"] for e in events["M"] if e["name"] == "thread_name"]
        self.slices, self.findings = events["X"], events["i"]
        self._nest()
        assert len({event["id"] for event in events["s"]}) == len(events["s"])
        self.arrows = []
        for tail, head in zip(events["s"], events["f"], strict=True):
            assert all(tail[key] == head[key] for key in ("id", "cat", "name"))
            update, landing = self._around(tail), self._around(head)
            assert update["ts"] < tail["ts"] < landing["ts"]
            assert nanoseconds(landing)[1] == nanoseconds(landing["parent"])[1]
            self.arrows.append((update, landing["parent"]))

    def named(self, name, rank):
        return [each for each in self.slices if (each["name"], each["rank"]) == (name, rank)]

    def sources(self, wait):
        return [update for update, released in self.arrows if released is wait]

    def _nest(self):
        stacks = defaultdict(list)
        for each in sorted(self.slices, key=lambda each: each["ts"]):
            assert each["cat"] in ("phase", "wait", "op", "note")
            (start, end), stack = nanoseconds(each), stacks[each["tid"]]
            while stack and nanoseconds(stack[-1])[1] <= start:
                stack.pop()
            assert not stack or end <= nanoseconds(stack[-1])[1], "slices of one track must nest"
            each["depth"], each["parent"] = len(stack), stack[-1] if stack else None
            stack.append(each)

    def _around(self, event):
        time = nanoseconds(event)[0]
        own = (each for each in self.slices if each["tid"] == event["tid"])
        around = [each for each in own if nanoseconds(each)[0] < time < nanoseconds(each)[1]]
        return max(around, key=lambda each: each["depth"])
