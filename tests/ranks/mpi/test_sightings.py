"""What `idle` watches after more loads than a thread keeps apart."""

import numpy as np
import pytest

from ranks._process.sightings import Sightings


def loads(count):
    """Of two signals on two peers. A slot always holds its number, plus its peer's."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        peer, slots = int(rng.integers(2)), rng.integers(500, size=rng.integers(1, 30))
        yield "ab"[rng.integers(2)], peer, slots, (slots + peer).astype(np.int16)


@pytest.mark.parametrize("count", [1, 30, 600])
def test_every_slot_that_was_loaded_is_watched_once(count):
    sightings, expected = Sightings(), set()
    for signal, peer, slots, held in loads(count):
        sightings.note(signal, peer, slots, held)
        expected |= {(signal, peer, slot, slot + peer) for slot in slots.tolist()}
    watched = [
        (signal, peer, slot, value)
        for signal, peer, slots, held in sightings.take()
        for slot, value in zip(slots.tolist(), held.view(np.int16).tolist(), strict=True)
    ]
    assert sorted(watched) == sorted(expected)
    assert sightings.take() == []


@pytest.mark.parametrize("when", [0, 300, 599])
def test_a_second_value_of_a_slot_is_news_whenever_it_was_seen(when):
    sightings = Sightings()
    sightings.note("a", 0, np.array([1000, 3]), np.int16([1, 3]))
    for number, load in enumerate(loads(600)):
        sightings.note(*load)
        if number == when:
            sightings.note("a", 0, np.array([1000]), np.int16([2]))
    assert sightings.take() == []
