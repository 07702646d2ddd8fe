"""The simulator's table of verbs is whole, and nothing gets past it."""

from typing import get_args

import pytest

from ranks._checker.story import _ACTIONS
from ranks._sim.operation import Operation
from ranks._sim.verbs import MEANINGS, Verb
from ranks._site import Site


def test_every_verb_has_a_meaning_and_a_phrase():
    assert set(get_args(Verb)) == set(MEANINGS) == set(_ACTIONS)


def test_an_unknown_verb_is_an_error():
    with pytest.raises(KeyError, match="teleport"):
        Operation("teleport", (0, 1), 0, Site("kernel.py", 1), 1)
