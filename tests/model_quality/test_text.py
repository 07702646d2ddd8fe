"""The reader of --text, which the recording script shares."""

import pytest

from moecomm import InputError
from scripts.record_layer import read_text

TEXT = "Café au lait\n1 €\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_the_way_a_text_was_saved_does_not_reach_the_model(tmp_path, encoding, newline):
    file = tmp_path / "text"
    file.write_text(TEXT, encoding, newline=newline)
    assert read_text(str(file)) == TEXT
    assert read_text(str(file), 4) == "Café"


@pytest.mark.parametrize(
    ("data", "message"), [(TEXT.encode("cp1252"), "not a valid UTF-8"), (b" \n", "is empty")]
)
def test_a_text_is_refused_and_not_guessed_at(tmp_path, data, message):
    (file := tmp_path / "text").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_text(str(file))
