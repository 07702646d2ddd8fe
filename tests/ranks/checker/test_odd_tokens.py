"""Replay tokens that no search would give."""

import pytest

import ranks
from ranks._job import Job
from ranks._search import tokens
from ranks._search.schedules import Sampled, Scripted


def idle(rank):
    pass


ODD = {
    "one endless number": "1" + "7" * 100_000,
    "unprintable seed": tokens.encode(Job(idle, 2), Sampled(1 << 20_000, 0), 1),
    "long, of another job": tokens.encode(Job(idle, 3), Scripted(0, ((1, (0, 0)),) * 500), 1),
}


@pytest.mark.parametrize("token", ODD.values(), ids=ODD)
def test_an_odd_token_is_refused_in_a_short_line(token):
    with pytest.raises(ranks.ReplayError, match=r"\A.{1,400}\Z"):
        ranks.replay(idle, 2, token)


def test_a_seed_of_many_words_comes_back():
    job, schedule = Job(idle, 2), Sampled(3**500, 7)
    assert tokens.decode(job, tokens.encode(job, schedule, 1)).schedule == schedule
