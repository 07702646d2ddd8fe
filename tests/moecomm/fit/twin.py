"""A slow twin of the link model: it draws every token's experts, and counts row by row."""

import random
from collections import Counter
from functools import cache
from itertools import chain, product
from statistics import mean

COLUMNS = [
    *("series", "phase", "ranks", "ranks_per_node", "tokens", "hidden", "experts", "top_k"),
    *("groups", "top_groups", "once_per", "row_bytes", "time_us"),
]
CLUSTER = {
    "dispatch_fixed_us": 12,
    "combine_fixed_us": 31,
    "within_node_gb_per_s": 130,
    "between_nodes_gb_per_s": 21,
    "between_nodes_latency_us": 17,
}


def case(**changes):
    usual = {"series": "lab", "phase": "dispatch", "ranks": 8, "ranks_per_node": 8, "tokens": 64}
    usual |= {"hidden": 4096, "experts": 64, "top_k": 4, "groups": 1, "top_groups": 1}
    row = usual | {"once_per": "expert"} | changes
    return {"row_bytes": row["hidden"] * (1 if row["phase"] == "dispatch" else 2)} | row


def grid(**choices):
    choices = {"phase": ["dispatch", "combine"], **choices}
    return [case(**dict(zip(choices, each, strict=True))) for each in product(*choices.values())]


def _choose(rng, experts, top_k, groups, top_groups):
    """DeepSeek's router on random scores: a group is ranked on its best two."""
    if groups == 1:
        return rng.sample(range(experts), top_k)
    scored, size = [(rng.random(), expert) for expert in range(experts)], experts // groups
    blocks = [sorted(scored[first : first + size]) for first in range(0, experts, size)]
    blocks.sort(key=lambda block: block[-1][0] + block[-2][0])
    return [expert for _, expert in sorted(chain(*blocks[-top_groups:]))[-top_k:]]


@cache
def _messages(ranks, per_node, tokens, experts, top_k, groups, top_groups, once_per, seed):
    """How many rows go from one rank to another on each leg of a dispatch."""
    rng, held = random.Random(seed), experts // ranks
    legs = Counter()
    for source in [*range(ranks)] * tokens:
        targets = [e // held for e in _choose(rng, held * ranks, top_k, groups, top_groups)]
        crossed = set()
        for target in targets if once_per == "expert" else set(targets):
            first = target - target % per_node
            if once_per != "node" or first == source - source % per_node:
                legs["direct", source, target] += 1
                continue
            relay = first + source % per_node % min(per_node, ranks - first)
            legs["passed on", relay, target] += 1
            crossed.add(relay)
        legs.update(("crossing", source, relay) for relay in crossed)
    return legs


def _once(row, machine, seed):
    ranks, per_node, phase = row["ranks"], row["ranks_per_node"], row["phase"]
    legs = _messages(*(row[column] for column in COLUMNS[2:11] if column != "hidden"), seed)
    second_leg = "passed on" if phase == "dispatch" else "crossing"
    hops, arrived, crosses = [Counter(), Counter()], Counter(), False
    for (leg, source, target), count in legs.items():
        arrived[target] += 0 if leg == "crossing" else count
        between = source // per_node != target // per_node
        crosses |= between
        rate = machine["between_nodes_gb_per_s" if between else "within_node_gb_per_s"]
        if machine.get("mesh") and not between:
            rate *= (min(per_node, ranks - source // per_node * per_node) - 1) / 7
        if source != target:
            for port in (("out", source, between), ("in", target, between)):
                hops[leg == second_leg][port] += count * row["row_bytes"] / rate / 1000
    return (
        machine[f"{phase}_fixed_us"]
        + sum(max(hop.values(), default=0) for hop in hops)
        + (machine.get("between_nodes_latency_us", 0) if crosses else 0)
        + machine.get("row_us", 0) * max(arrived.values())
        + machine.get("peer_us", 0) * ranks
        + machine.get(f"{phase}_expert_us", 0) * (row["experts"] // ranks * ranks)
        + machine.get(f"{phase}_us_per_row_kb", 0) * row["row_bytes"] / 1000
    )


def time_us(row, machine, draws=6):
    return mean(_once(row, machine, seed) for seed in range(draws))


def measured(rows, machine):
    return [row | {"time_us": round(time_us(row, machine), 2)} for row in rows]


def as_csv(rows):
    columns = [column for column in COLUMNS if column in rows[0]]
    lines = [columns, *([str(row[column]) for column in columns] for row in rows)]
    return "".join(",".join(line) + "\n" for line in lines)
