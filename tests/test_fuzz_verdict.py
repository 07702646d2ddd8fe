"""The fuzzer's idea of a crash, and its seeds. Neither needs atheris."""

import warnings

import pytest

from moecomm import InputError
from scripts.fuzz.targets import TARGETS
from scripts.fuzz.verdict import crash_of


def raising(error, after=None):
    def read():
        error.__context__ = after
        raise error

    return read


@pytest.mark.parametrize(
    ("read", "kind"),
    [
        (raising(ValueError("no")), "ValueError"),
        (raising(InputError("two\nlines")), "more than a line"),
        (raising(InputError("long" * 300)), "more than a line"),
        (raising(InputError("no"), after=MemoryError()), "a huge allocation"),
        (lambda: warnings.warn("careful", stacklevel=1), "UserWarning"),
    ],
)
def test_a_crash_is_told(read, kind):
    assert crash_of(read, InputError).kind.startswith(kind)


def test_a_result_or_a_one_line_error_is_no_crash():
    assert crash_of(list, InputError) is crash_of(raising(InputError("no")), InputError) is None


@pytest.mark.parametrize("name", TARGETS)
def test_the_first_seed_of_each_target_is_read(name, tmp_path):
    seed = TARGETS[name].seeds[0]
    (file := tmp_path / "seed").write_bytes(seed + b"\n" * (len(seed) % 2))
    assert TARGETS[name].read(file) is not None
