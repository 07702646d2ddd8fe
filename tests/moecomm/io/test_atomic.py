import errno
import os

import pytest

from moecomm._io.atomic import check_writable, replacing
from tests.moecomm.files_support import refused


def test_a_new_file_has_ordinary_permissions_whatever_the_writer_did(tmp_path):
    (tmp_path / "plain").touch()
    with replacing(tmp_path / "new") as temporary:
        temporary.chmod(0o600)
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_link_and_its_targets_permissions_survive(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to("target")
    with replacing(link) as temporary:
        temporary.write_text("new")
        assert target.read_text() == "old"
    assert link.is_symlink()
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (KeyboardInterrupt(), pytest.raises(KeyboardInterrupt)),
        (OSError(errno.ENOSPC, "No space left"), refused("No space left")),
    ],
)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, error, expected):
    path = tmp_path / "out"
    path.write_text("old")
    with expected, replacing(path) as temporary:
        temporary.write_text("half")
        raise error
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_checking_leaves_nothing(tmp_path):
    check_writable(tmp_path / ("x" * 250))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "names a folder"),
        ("new/", "names a folder"),
        ("absent/out", "there is no folder"),
        ("pipe", "not a regular file"),
    ],
)
def test_unwritable_paths(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    with refused(message):
        check_writable(f"{tmp_path}/{name}")
