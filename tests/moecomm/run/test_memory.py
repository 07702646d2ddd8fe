"""The memory guard, against the peak of real runs."""

import contextlib
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from moecomm._io.free_memory import free_memory
from tests.moecomm.command import BIN, TINY_CONFIG

MIB = 1 << 20
MANY = {"num_local_experts": 4096}
TOP_8 = {"num_local_experts": 64, "num_experts_per_tok": 8}
WIDE = {"hidden_size": 2048, "intermediate_size": 4096, "num_local_experts": 4}


def family(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for file in lists for child in file.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def bytes_in_use(pid):
    """Shared pages count once, and pages that the kernel can drop not at all."""
    rollups = "".join(Path(f"/proc/{member}/smaps_rollup").read_text() for member in family(pid))
    return 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollups)))


def peak_of(*flags):
    peak = 0
    with subprocess.Popen([BIN / "moecomm", "run", *flags], stdout=subprocess.DEVNULL) as run:
        try:
            while run.poll() is None:
                with contextlib.suppress(OSError):  # a process has just ended
                    peak = max(peak, bytes_in_use(run.pid))
                time.sleep(0.02)
        finally:  # at the test's time limit, leaving the block would wait for the run
            run.terminate()
    assert run.returncode == 0
    return peak


@pytest.fixture(scope="module")
def idle():
    return peak_of("--backend", "sim", "-n", "1", "--tokens", "1", "--exchange-only")


@pytest.fixture
def free(monkeypatch):
    return lambda size: monkeypatch.setattr("moecomm._run.memory_guard.free_memory", lambda: size)


def on_mpi(*values):
    return pytest.param("mpi", *values, marks=pytest.mark.mpi)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the memory in use from /proc")
@pytest.mark.parametrize(
    ("backend", "model", "flags"),
    [
        ("sim", {}, "-n 160 --tokens 1"),
        ("sim", {}, "-n 80 --tokens 1 --protocol flags --rounds 3"),
        ("sim", {}, "-n 48 --tokens 1 --protocol flags --rounds 24"),
        ("sim", TOP_8, "-n 16 --tokens 128 --protocol hierarchical --ranks-per-node 4"),
        ("sim", "deepseek-v3", "-n 16 --tokens 8"),
        ("sim", "deepseek-v3", "-n 8 --tokens 8 --protocol payload"),
        ("sim", "deepseek-v3", "-n 2 --tokens 8 --quant none --protocol payload --rounds 7"),
        ("sim", "granite-1b", "-n 2 --tokens 1024 --exchange-only --protocol dedup"),
        ("sim", WIDE, "-n 2 --tokens 64"),
        on_mpi({}, "-n 6 --tokens 1"),
        on_mpi("granite-1b", "-n 4 --tokens 2048 --exchange-only"),
        on_mpi("granite-1b", "-n 4 --tokens 1024 --exchange-only --protocol payload"),
        on_mpi("granite-1b", "-n 4 --tokens 2048 --exchange-only --protocol dedup"),
        on_mpi("deepseek-v3", "-n 4 --tokens 128 --protocol hierarchical --ranks-per-node 2"),
        on_mpi(WIDE, "-n 2 --tokens 64 --quant none"),
        on_mpi(MANY, "-n 1 --tokens 2048 --exchange-only"),
    ],
)
def test_the_estimate_is_near_the_real_peak(command, tmp_path, idle, free, backend, model, flags):
    if isinstance(model, dict):
        (tmp_path / "config.json").write_text(json.dumps(TINY_CONFIG | model))
        model = str(tmp_path / "config.json")
    flags = ("--backend", backend, "--model", model, *flags.split())
    free(0)
    estimate = re.search(r"needs about ([\d,]+) bytes", command("run", *flags).refusal())[1]
    assert 0.8 < int(estimate.replace(",", "")) / (peak_of(*flags) - idle) < 2


def test_many_simulated_ranks_are_refused_for_the_simulators_own_needs(run_tiny, free):
    free(150 * MIB)  # the run takes 210
    assert "MiB the simulator's records" in run_tiny("-n", 256, "--tokens", 1).refusal()
    assert run_tiny("-n", 8, "--tokens", 1).status == 0


def test_leaving_out_the_experts_is_advised_only_where_it_helps(command, free):
    free(200 * MIB)
    flags = ("run", "--backend", "sim", "--model", "qwen3-30b", "-n", 2, "--tokens", 4)
    assert "--exchange-only" in command(*flags).refusal()
    assert command(*flags, "--exchange-only").status == 0
    assert "--exchange-only" not in command(*flags, "--tokens", 4096).refusal()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"memory.max": "max"}, 8192),
        ({"memory.max": "5000", "memory.stat": "anon 700\nfile 3000\nshmem 300\n"}, 4000),
        ({"job/memory.max": "3000", "job/step/memory.max": "max"}, 3000),
        ({"memory/job/memory.limit_in_bytes": "900", "memory/job/memory.stat": "total_rss 1"}, 899),
    ],
)
def test_free_memory_is_what_the_tightest_limit_leaves(tmp_path, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files["proc/meminfo"] = "MemAvailable:  8 kB\n"
    files["proc/self/cgroup"] = "4:memory:/job\n0::/job/step\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert free_memory(tmp_path) == expected
