import json

import pytest

from tests.examples.transcripts import DEPLOYMENT, refreshed


@pytest.mark.slow
def test_the_page_shows_what_its_commands_print_and_their_maps_hold_every_layer(tmp_path):
    fresh = refreshed(DEPLOYMENT, tmp_path)
    assert DEPLOYMENT.read_text() == fresh, "run python -m tests.examples.transcripts"
    for stage in ("decode", "prefill"):
        for ranks, slots in {32: 256, 64: 256, 128: 256, 256: 256, 320: 320}.items():
            layers = json.loads((tmp_path / f"{stage}-{ranks}.json").read_text())["layer_list"]
            held = [[device["device_expert"] for device in each["device_list"]] for each in layers]
            assert len(held) == 58
            for layer in held:
                assert [len(experts) for experts in layer] == [slots // ranks] * ranks
                assert {expert for experts in layer for expert in experts} == set(range(256))
