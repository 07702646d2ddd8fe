"""The fake devices and process groups, in real processes."""

import sys
from pathlib import Path

import pytest

from tests.moecomm.clients.support import EXEC, free_port, needs_torch, run_command
from tests.ranks.mpi_support import ROOT

pytestmark = needs_torch
HERE = Path(__file__).parent
NEEDS_A_DEVICE = "raise ImportError('this one needs a device')"
NAMESAKES = {
    "torch_npu/__init__.py": NEEDS_A_DEVICE,
    "torch_npu/testing/deeper/helper.py": "NAME = 'helper'",
    "torch_npu/utils/__init__.py": NEEDS_A_DEVICE,
    "torch_npu/utils/extra.py": "NAME = 'extra'",
    "deep_ep/__init__.py": NEEDS_A_DEVICE,
    "deep_ep/utils/__init__.py": NEEDS_A_DEVICE,
    "deep_ep/utils/testing.py": NEEDS_A_DEVICE,
    "deep_ep/utils/extra.py": "from deep_ep._C import Config, EventHandle, topk_idx_t",
}


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_checks_that_share_a_process_pass(tmp_path, marks):
    for name, text in NAMESAKES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = *EXEC, "--chip", "Ascend950", sys.executable, "-m", "pytest", "-q", "-m", marks
    checks = "-p", "no:cacheprovider", HERE / "device_checks.py", HERE / "stand_in_checks.py"
    done = run_command(*command, *checks, PYTHONPATH=f"{ROOT}:{tmp_path}")
    assert done.status == 0, done.out + done.err


@pytest.mark.slow
@pytest.mark.parametrize("first", ["torch", "torch_npu"])
def test_the_real_packages_entry_point_loads_the_stand_in(tmp_path, first):
    (installed := tmp_path / "torch_npu-2.13.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: torch_npu\nVersion: 2.13\n")
    (installed / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload")
    program = f"import {first}, torch, torch_npu; print(torch.ones(1).npu(), torch_npu.npu.Event)"
    done = run_command(*EXEC, sys.executable, "-c", program, PYTHONPATH=tmp_path)
    assert done.out.startswith("tensor([1.]) <class 'moecomm."), done.err


def launch(way, mistake):
    python = [sys.executable]
    if way == "torchrun":
        python += ["-m", "torch.distributed.run", "--nproc-per-node", 2]
        python += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return run_command(*EXEC, *python, HERE / "launched.py", way, mistake)


@pytest.mark.slow
def test_ranks_meet_under_torchrun():
    done = launch("torchrun", "none")
    assert done.status == 0, done.err
    assert sorted(done.out.splitlines()) == ["rank 0 has 3", "rank 1 has 3"]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["fork", "torchrun"])
def test_a_killed_rank_is_named_though_its_launcher_ends_the_others_at_once(way):
    done = launch(way, "is killed")
    finding = done.err.rpartition("\n\n")[2]
    assert done.status == 1 and "rank 1 was killed" in finding, done.err
    assert "ranks 0 and 1 were last in torch.distributed.all_reduce (launched.py:17)" in finding


@pytest.mark.slow
def test_a_clients_own_error_is_not_taken_for_a_kill():
    done = launch("fork", "raises")
    assert done.status == 1 and "ValueError: the client's own error" in done.err
    assert "killed" not in done.err
