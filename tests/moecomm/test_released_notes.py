"""Programs read `notes` from the JSON, so those of the first release keep their exact words."""

import base64

import numpy as np

IDS = np.array([[[0, 0]] * 3, [[1, 2]] * 3, [[3, 4]] * 3], "<i4")


def test_the_json_has_the_notes_of_the_first_release(command, tiny_model, tmp_path):
    (routing := tmp_path / "ids.txt").write_bytes(base64.b64encode(IDS.tobytes()))
    flags = "--model", tiny_model, "-n", 2, "--routing", routing, "--tokens", 4
    assert command("plan", *flags, "--json").json["notes"][:3] == [
        "Tokens left out as not recorded: 1.",
        "The recording has no header, and is read as int32 [tokens, layers, top_k].",
        "The 2 recorded tokens are repeated to make 8.",
    ]
