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
    """`slices` gain a `rank`, `track`, `depth` and `parent`.

    `arrows` are pairs of an update or a store and what saw it, and `flags` of a set and its wait.
    `flows` has both, each with the very slice that its head lies in.
    """

    def __init__(self, path):
        document = json.loads(path.read_bytes())
        self.metadata, events = document["metadata"], defaultdict(list)
        for event in document["traceEvents"]:
            assert event.keys() == FIELDS[event["ph"]] | {"ph", "name", "pid", "tid"}
            assert event.get("ts", 0) >= 0
            assert event.get("dur", 1) > 0
            is_a_ranks_own = event["tid"] <= self.metadata["ranks"]
            event["rank"] = event["tid" if is_a_ranks_own else "pid"] - 1
            events[event["ph"]].append(event)
        names = {e["tid"]: e["args"]["name"] for e in events["M"] if e["name"] == "thread_name"}
        self.tracks = list(names.values())
        self.groups = [e["args"]["name"] for e in events["M"] if e["name"] == "process_name"]
        self.slices, self.findings = events["X"], events["i"]
        for each in self.slices:
            each["track"] = names[each["tid"]]
        self._nest()
        assert len({event["id"] for event in events["s"]}) == len(events["s"])
        self.arrows, self.flags, self.flows = [], [], []
        for tail, head in zip(events["s"], events["f"], strict=True):
            assert all(tail[key] == head[key] for key in ("id", "cat", "name"))
            update, landing = self._around(tail), self._around(head)
            assert update["ts"] < tail["ts"] < landing["ts"]
            assert update["cat"] in ("op", "mark")
            self.flows.append((update, landing))
            if landing["cat"] != "mark":
                assert nanoseconds(landing)[1] == nanoseconds(landing["parent"])[1]
                landing = landing["parent"]
            (self.flags if tail["cat"] == "flag" else self.arrows).append((update, landing))

    def named(self, name, rank):
        return [each for each in self.slices if (each["name"], each["rank"]) == (name, rank)]

    def on(self, track, category, rank=0):
        wanted = track, category, rank
        return [
            each for each in self.slices if (each["track"], each["cat"], each["rank"]) == wanted
        ]

    def sources(self, wait):
        return [update for update, released in self.arrows if released is wait]

    def _nest(self):
        stacks = defaultdict(list)
        for each in sorted(self.slices, key=lambda each: each["ts"]):
            assert each["cat"] in ("phase", "wait", "op", "note", "kernel", "flight", "mark")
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
