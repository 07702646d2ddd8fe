"""Counts what a scenario's round sends. Tokens that repeat are counted once, and multiplied."""

from moecomm._arrays import Ints
from moecomm._protocols.traffic import DirectTraffic, Hops, occurrences
from moecomm._scenario.scenario import Scenario


def count_batches(scenario: Scenario, traffic: DirectTraffic) -> tuple[list[Hops], list[Ints]]:
    """For each micro-batch: its hops, and the rows that each expert receives."""
    model, parts = scenario.model, scenario.choices.distinct(scenario.micro_batches)
    copies = len(parts) if parts[0] is parts[-1] else 1
    batches, expert_rows = [], []
    for ids, senders in parts[::copies]:
        batches.append(traffic.hops(ids, senders))
        rows = occurrences(ids + 1, senders.times, 1 + model.num_ids)  # no expert is -1
        expert_rows.append(rows[1 : 1 + model.num_experts])
    return batches * copies, expert_rows * copies
