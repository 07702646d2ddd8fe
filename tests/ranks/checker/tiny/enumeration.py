"""Visits every state of a tiny program in the model."""

from tests.ranks.checker.tiny.model import State


class TooLarge(Exception):
    pass


def enumerate_runs(code, filled, most_states=4000):
    """The kinds of fault that any run shows, and the results of every run that ends."""
    kinds, results, numbers, states, following = set(), set(), {}, [], []

    def number_of(state):
        number = numbers.setdefault(state.key(), len(states))
        if number == len(states):
            states.append(state)
        if number > most_states:
            raise TooLarge
        return number

    number_of(State(code, filled, kinds))
    while (first := len(following)) < len(states):
        while len(following) < len(states):
            following.append({number_of(each) for each in states[len(following)].successors()})
        for state in (states[number] for number in _at_rest(following, first)):
            if (result := state.results()) is not None:
                results.add(result)
            elif not [number_of(each) for each in state.timeouts()]:
                kinds.add("deadlock")
    return kinds, results


def _at_rest(following, first):
    """The states from `first` on that can only lead back to themselves: nothing moves but loops."""
    leading = [[] for _ in following]
    for number, successors in enumerate(following):
        for successor in successors:
            leading[successor].append(number)
    resting, moving = [], set()
    for number in reversed(range(first, len(following))):
        if number not in moving:
            # Whatever leads here is on the way, unless it lies on a cycle with this state.
            ahead, behind = _reach(number, following), _reach(number, leading)
            resting += ahead if ahead <= behind else ()
            moving |= behind
    return resting


def _reach(start, edges):
    reached, todo = {start}, [start]
    while todo:
        fresh = set(edges[todo.pop()]) - reached
        reached |= fresh
        todo += fresh
    return reached
