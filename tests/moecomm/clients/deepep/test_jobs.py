"""Real processes under `moecomm exec`."""

import sys
from pathlib import Path

import pytest

from tests.moecomm.clients.support import EXEC, needs_torch, run_client, run_command

pytestmark = [needs_torch, pytest.mark.slow]
CLIENT = Path(__file__).with_name("client.py")


@pytest.mark.parametrize("start_method", ["spawn", "fork"])
def test_a_layer_and_its_gradients_are_those_of_one_process(start_method):
    done = run_client(CLIENT, "both_modes", start_method)
    assert done.status == 0, done.err
    assert sorted(done.out.splitlines()) == [f"rank {r} agrees with one process" for r in range(2)]


def test_a_finding_names_the_clients_line():
    lines = CLIENT.read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith("# the mistake"))
    done = run_client(CLIENT, "differing_limits", "fork")
    call = f"low_latency_dispatch (client.py:{number}) with num_max_dispatch_tokens_per_rank"
    assert (
        done.status == 1
        and done.err.count(f"rank 0 calls {call} 4, but rank 1 calls {call} 6") == 1
    )


def test_missing_submodules_come_from_a_namesake_and_see_the_stand_in(tmp_path):
    utils = tmp_path / "deep_ep" / "utils"
    utils.mkdir(parents=True)
    for path in (utils.parent / "__init__.py", utils / "__init__.py", utils / "testing.py"):
        path.write_text("raise ImportError('this one needs a GPU')")
    (utils / "extra.py").write_text("from deep_ep._C import Config, EventHandle, topk_idx_t")
    program = (
        "import deep_ep, deep_ep.utils.testing; from deep_ep.utils import extra; "
        "print(extra.Config is deep_ep.Config, deep_ep.topk_idx_t, "
        "hasattr(deep_ep, 'HybridEPBuffer'))"
    )
    done = run_command(*EXEC, sys.executable, "-c", program, PYTHONPATH=tmp_path)
    assert (done.status, done.out) == (0, "True torch.int64 False\n"), done.err
