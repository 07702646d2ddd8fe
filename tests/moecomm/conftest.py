import json
from functools import partial

import pytest

from tests.moecomm.command import TINY_CONFIG, in_process


@pytest.fixture
def command(capsys):
    return partial(in_process, capsys)


@pytest.fixture
def tiny_model(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(TINY_CONFIG))
    return path


@pytest.fixture
def run_tiny(command, tiny_model):
    """`moecomm run` on a small model, in the simulator."""
    return partial(command, "run", "--backend", "sim", "--model", tiny_model)
