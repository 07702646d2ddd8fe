import shlex
import shutil
import subprocess
import sys
import textwrap

import pytest

import ranks

# Now, since pytester forgets what a run imported, and NumPy cannot be imported twice.
import ranks._pytest_runner

RING = """
import pytest

def ring(rank, fence=True):
    inbox = rank.window("inbox", 1, "int32", fill=-1)
    ready = rank.signal("ready", 1)
    inbox.put((rank.id + 1) % rank.size, 0, rank.id)
    if fence:
        rank.fence()
    ready.add((rank.id + 1) % rank.size, 0)
    ready.wait(0, ">=", 1)
    return inbox.read(0)
"""


@pytest.fixture
def run(pytester):
    def run(source, *flags, isolated=False):
        # Bytecode would pass for a new source of the same length, written in the same second.
        shutil.rmtree(pytester.path / "__pycache__", ignore_errors=True)
        pytester.makepyfile(test_it=RING + textwrap.dedent(source))
        flags = "--strict-markers", "-rs", *flags
        if isolated:  # only this limit kills the child
            return pytester.runpytest_subprocess(*flags, timeout=60)
        return pytester.runpytest_inprocess(*flags)

    return run


def test_sizes_go_with_fixtures_parameters_and_classes(run):
    result = run(
        """
        @pytest.fixture
        def seen():
            return []

        @pytest.mark.ranks(2, 3, schedules=4, ranks_per_node=2)
        @pytest.mark.parametrize("gain", [1, 2])
        def test_ring(gain, rank, seen, tmp_path, capsys):
            seen.append(ring(rank) * gain)
            assert seen == [(rank.id - 1) % rank.size * gain]  # a copy for each rank and schedule
            assert list(rank.nodes) == [0, 0, 1][: rank.size] and tmp_path.is_dir()

        @pytest.mark.ranks(2, exhaustive=True)
        class TestGroup:
            def test_method(self, rank):
                assert ring(rank) == 1 - rank.id

            def test_ordinary(self):
                pass

        @pytest.mark.parametrize("rank", [7])
        def test_somebody_elses_rank(rank):
            assert rank == 7
        """
    )
    result.assert_outcomes(passed=7)


def test_a_finding_is_the_failure_and_its_command_replays_it(run):
    source = "@pytest.mark.ranks(2, schedules=8)\ndef test_ring(rank): ring(rank, fence=False)"
    found = run(source)
    found.assert_outcomes(failed=1)
    found.stdout.fnmatch_lines(
        ["race: *test_it.py:*", "*no fence between*", "sampled *(1 finding)"]
    )
    [line] = [line for line in found.outlines if line.startswith("  replay: pytest ")]
    replayed = run(source, *shlex.split(line)[2:])
    replayed.stdout.fnmatch_lines(["race: *", "replayed"])
    run(source, "--ranks-replay=junk").stdout.fnmatch_lines(["'junk' is not a replay token*"])


@pytest.mark.parametrize(
    "flags",
    [(), pytest.param(("--ranks-mpi",), marks=[pytest.mark.mpi, pytest.mark.slow])],
    ids=["sim", "mpi"],
)
def test_asserts_skips_and_xfails_behave(run, flags):
    result = run(
        """
        import os

        pytestmark = pytest.mark.ranks(2, schedules=4)

        @pytest.fixture
        def parent():
            return os.getpid(), "--ranks-mpi" in FLAGS

        def test_backend(rank, parent):
            assert (os.getpid() != parent[0]) == parent[1]

        def test_assert(rank):
            assert int(ring(rank)) + 40 == 41

        def test_skip(rank):
            if rank.id:
                pytest.skip("not today")
            rank.barrier()

        def test_xfail(rank):
            pytest.xfail("known")

        def test_a_skip_hides_no_failure(rank):
            pytest.skip("no") if rank.id == 0 else pytest.fail("boom")

        def test_an_own_exception_is_no_skip(rank):
            raise type("Skipped" if rank.id else "XFailed", (Exception,), {})("own")

        def test_a_failure_that_sounds_like_a_timeout(rank):
            pytest.fail("Timeout > 1 s, from pytest-timeout")
        """
        f"\n        FLAGS = {flags}",
        *flags,
    )
    result.assert_outcomes(passed=1, failed=4, skipped=1, xfailed=1)
    result.stdout.fnmatch_lines(["error: rank 0 raised Failed: Timeout > 1 s*"])
    result.stdout.fnmatch_lines(
        ["error: rank 1 raised AssertionError: assert (0 + 40) == 41", "*boom", "SKIP*not today"]
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("@pytest.mark.ranks\ndef test(rank): pass", "give whole numbers from 1"),
        ("@pytest.mark.ranks(0)\ndef test(rank): pass", "give whole numbers from 1"),
        ("@pytest.mark.ranks(2)\ndef test(): pass", "takes no `rank`"),
        ("@pytest.mark.ranks(2, tries=1)\ndef test(rank): pass", "'tries' is not known"),
        ("@pytest.mark.ranks(2, expect='racy')\ndef test(rank): pass", "use one of race, signal-"),
        ("@pytest.mark.ranks(2, expect=['race'])\ndef test(rank): pass", "is no kind of finding"),
        ("@pytest.mark.ranks(2)\nasync def test(rank): pass", "would run nothing"),
        (
            "@pytest.fixture\ndef box(rank): pass\n@pytest.mark.ranks(2)\ndef test(box): pass",
            "fixtures are made before the ranks start",
        ),
        (
            "@pytest.mark.ranks(3, exhaustive=True, schedules=1)\n"
            "def test(rank): rank.signal('next', 1).fetch_add(0, 0, 1)",
            "the proof was cut short, because it reached the bound on schedules, 1",
        ),
    ],
)
def test_misuse_fails_with_the_reason(run, source, message):
    result = run(source)
    assert result.ret != 0
    assert message in result.stdout.str()


def test_an_expected_fault_passes_and_nothing_else_does(run):
    result = run(
        """
        @pytest.mark.ranks(2, schedules=8, expect="race")
        def test_beside_its_after_effect(rank):
            assert ring(rank, fence=False) == 1 - rank.id

        @pytest.mark.ranks(2, schedules=1, exhaustive=True, expect="race")
        def test_found_by_a_search_that_is_cut_short(rank):
            rank.signal("next", 1).fetch_add(0, 0, 1)
            ring(rank, fence=False)

        @pytest.mark.ranks(2, schedules=8, expect=None)
        def test_nothing_expected(rank):
            ring(rank)

        @pytest.mark.ranks(2, schedules=8, expect="deadlock")
        def test_another_kind(rank):
            ring(rank, fence=False)

        @pytest.mark.ranks(2, schedules=8, expect="race")
        def test_sampled(rank):
            ring(rank)

        @pytest.mark.ranks(2, exhaustive=True, expect="race")
        def test_proved(rank):
            ring(rank)

        @pytest.mark.ranks(3, exhaustive=True, schedules=1, expect="race")
        def test_cut_short(rank):
            rank.signal("next", 1).fetch_add(0, 0, 1)

        @pytest.mark.ranks(2, schedules=2, expect="error")
        def test_a_skip_is_no_error(rank):
            pytest.skip("not today")
        """
    )
    result.assert_outcomes(passed=3, failed=4, skipped=1)
    clean = "expected a finding of kind 'race', but found no fault"
    result.stdout.fnmatch_lines(
        [
            *("*'deadlock', but found only 'race'", "race: *", "  replay: pytest *"),
            *(clean, "sampled 8 schedules, which is not a proof*"),
            *(clean, "proved for every behaviour*"),
            *(clean, "*cut short because it reached the bound on schedules*"),
        ]
    )


def test_an_expected_fault_is_shown_on_request_and_replays(run):
    source = "@pytest.mark.ranks(2, expect={!r})\ndef test_ring(rank): ring(rank, fence=False)"
    found = run(source.format("race"), "-rP")
    [line] = [line for line in found.outlines if line.startswith("  replay: pytest ")]
    run(source.format("race"), *shlex.split(line)[2:]).assert_outcomes(passed=1)
    other = run(source.format("flag"), *shlex.split(line)[2:])
    other.stdout.fnmatch_lines(["*'flag', but found only 'race'", "replayed"])


@pytest.mark.slow
@pytest.mark.mpi
def test_on_mpi_only_an_expected_error_is_run(run):
    result = run(
        """
        @pytest.mark.ranks(2, expect="deadlock")
        def test_polls_for_ever(rank):
            never = rank.signal("never", 1)
            while not never.read(0):
                pass

        @pytest.mark.ranks(2, expect="error")
        def test_raises(rank):
            assert ring(rank) == 7

        @pytest.mark.ranks(2, expect="error")
        def test_does_not_raise(rank):
            ring(rank)
        """,
        "--ranks-mpi",
    )
    result.assert_outcomes(passed=1, skipped=2)
    result.stdout.fnmatch_lines(["SKIP*'deadlock', which only the simulator*", "SKIP*showed none"])


def test_a_time_limit_ends_the_whole_search(run):
    source = """
        import ranks._pytest_runner  # now, or a busy machine would spend the limit on it

        @pytest.mark.timeout(1)
        @pytest.mark.ranks(2)
        def test(rank):
            while True: pass
        """
    result = run(source, isolated=True)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Timeout*"])


def test_loading_the_plugin_imports_nothing_heavy():
    code = (
        "import sys, ranks._pytest_plugin\n"
        "print([m for m in sys.modules if m.startswith(('numpy', 'mpi4py', 'ranks.'))])"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60)
    assert output == "['ranks._pytest_plugin']\n"


def test_the_lazy_package_has_all_its_names():
    assert dir(ranks) == sorted(ranks.__all__)
    assert [getattr(ranks, name).__name__ for name in ranks.__all__] == ranks.__all__
    assert not hasattr(ranks, "chekc")
