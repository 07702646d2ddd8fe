"""Counts what a scenario's round sends. Tokens that repeat are counted once, and multiplied."""

from moecomm._arrays import Ints
from moecomm._protocols.traffic import DirectTraffic, Hops, occurrences
from moecomm._scenario.scenario import Scenario


def count_batches(scenario: Scenario, traffic: DirectTraffic) -> tuple[list[Hops], list[Ints]]:
    """For each micro-batch: its hops, and the rows that each expert receives."""
    model, batches, expert_rows = scenario.model, [], []
    for ids, senders in scenario.choices.distinct(scenario.micro_batches):
        batches.append(traffic.hops(ids, senders))
        rows = occurrences(ids + 1, senders.times, 1 + model.num_ids)  # no expert is -1
        expert_rows.append(rows[1 : 1 + model.num_experts])
    return batches, expert_rows
