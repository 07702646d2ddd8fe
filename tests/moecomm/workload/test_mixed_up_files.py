"""A good file that is given to the wrong flag is sent to the right one."""

import json

import numpy as np
import pytest

COUNTS = np.arange(1, 19).reshape(3, 6)
RECORD = json.dumps({"layer": 0, "topk_ids": [1, 2]})


@pytest.mark.parametrize(
    ("given", "text", "right"),
    [
        ("--load", f"{RECORD}\n{RECORD}\n", "--routing"),
        ("--load", 'layer,topk_ids\n0,"[1, 2]"\n', "--routing"),
        ("--routing", json.dumps({"logical_count": COUNTS.tolist()}), "--load"),
        ("--routing", json.dumps(COUNTS.tolist()), "--load"),
        ("--routing", json.dumps({"physical_to_logical_map": [[*range(6)]]}), "--placement"),
    ],
)
def test_the_refusal_names_the_flag_that_reads_it(
    command, tiny_model, tmp_path, given, text, right
):
    (file := tmp_path / "file").write_text(text)
    plan = "plan", "--model", tiny_model, "-n", 2, "--tokens", 2
    assert command(*plan, given, file).refusal().endswith(f"to {right}")
    assert command(*plan, right, file).status == 0
