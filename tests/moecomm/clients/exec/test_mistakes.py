"""Each mistake fails a command that would otherwise pass or hang, and leaves nothing."""

import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.moecomm.clients.support import EXEC, needs_torch, run_command

pytestmark = [needs_torch, pytest.mark.slow]
CLIENT = Path(__file__).with_name("mistakes.py")
LINES = {
    line.rpartition("  # ")[2]: f"(mistakes.py:{number})"
    for number, line in enumerate(CLIENT.read_text().splitlines(), 1)
    if "  # " in line
}
DISPATCH = f"npu_moe_distribute_dispatch_v2 {LINES['dispatch']}"
WAITS = f"deadlock: rank 0 waits in {DISPATCH}"
WITH_LIMIT = f"low_latency_dispatch {LINES['limits']} with num_max_dispatch_tokens_per_rank"
FINDINGS = {
    "goes_to_a_barrier": [WAITS, f"rank 1 waits in torch.distributed.barrier {LINES['barrier']}"],
    "exits": [WAITS, f"rank 1 has exited, after {DISPATCH}"],
    "unequal_batches": [
        f"mismatch: rank 0 calls {DISPATCH} with global_bs 0 and 4 tokens",
        f"rank 1 calls {DISPATCH} with global_bs 0 and 5 tokens",
    ],
    "different_groups": [f"{WAITS}, on group 1", f"rank 1 waits in {DISPATCH}, on group 2"],
    "other_ids": [f"npu_moe_distribute_combine_v2 {LINES['combine']}, rank 1's ids name expert"],
    "differing_limits": [f"rank 0 calls {WITH_LIMIT} 4, but rank 1 calls {WITH_LIMIT} 6"],
    "third_call": [
        f"misuse: rank 1 calls low_latency_dispatch {LINES['third']} while the hooks of "
        f"low_latency_dispatch {LINES['first']} and low_latency_dispatch {LINES['second']}"
    ],
    "is_killed": [
        WAITS,
        f"rank 1 was last in torch.distributed.barrier {LINES['last call']}",
        "rank 1 was killed",
    ],
    "never_makes_the_group": [f"rank 0 waits in torch.distributed.new_group {LINES['new group']}"],
    "different_collectives": [
        f"mismatch: rank 0 calls torch.distributed.broadcast {LINES['collectives']}, "
        f"but rank 1 calls torch.distributed.all_reduce {LINES['collectives']}"
    ],
}


def errors_of(*mistakes, flags=()):
    done = run_command(*EXEC, *flags, sys.executable, CLIENT, *mistakes)
    assert done.status == 1 and len(done.out.splitlines()) == 2 * len(mistakes), done.err
    for pid, folder in map(str.split, done.out.splitlines()):
        assert not Path("/proc", pid).exists() and not Path(folder).exists()
    return done.err


@pytest.fixture(scope="module")
def jobs():
    """For each mistake, what its ranks print and then its findings. They share one torch."""
    errors = errors_of(*FINDINGS, "reads_early")
    blocks, findings = errors.rstrip().split("\n\n"), defaultdict(list)
    while "\n  test: " in blocks[-1]:
        finding, _, mistake = blocks.pop().rpartition("\n  test: ")
        findings[mistake].insert(0, finding)
    printed = (job.partition("\n") for job in "\n\n".join(blocks).split("job of ")[1:])
    return {mistake: [text, *findings[mistake]] for mistake, _, text in printed}


@pytest.mark.parametrize("mistake", FINDINGS)
def test_the_finding_names_ranks_and_lines_once_and_comes_last(jobs, mistake):
    _, *findings = everything = jobs[mistake]
    for words in FINDINGS[mistake]:
        assert words in findings[-1] and "".join(everything).count(words) == 1, everything


def test_a_read_before_the_event_gives_nan(jobs):
    [printed] = jobs["reads_early"]
    assert all(f"rank {rank} reads nan, and then 1.0" in printed for rank in range(2))


def test_a_rank_that_blocks_elsewhere_is_named_after_the_timeout():
    errors = errors_of("blocks_elsewhere", flags=("--timeout", 4))
    assert WAITS in errors and "for 4 s, and rank 1 was busy elsewhere" in errors
    assert "raise moecomm exec's --timeout" in errors
