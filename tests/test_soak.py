"""The soak's seeded part for CI, and faults that it must not miss."""

import platform
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import ranks
from moecomm._protocols.counter import Counter
from moecomm._transport.protocol_names import BUILT_IN_PROTOCOLS
from ranks._host.launcher import MPICH
from ranks._host.library import find_library
from scripts.soak.cases import CASES, Case
from scripts.soak.exchanges import Exchanges
from scripts.soak.rounds import WARM_UP_ROUNDS, run_rounds
from scripts.soak.verdict import judge
from tests.ranks.mpi_support import environment

FAULTY_ROUND = 9
needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the soak needs glibc")


class StaleRows(Counter):
    def send_dispatch(self, outgoing):
        if self.round != FAULTY_ROUND:
            return super().send_dispatch(outgoing)
        for peer in range(self.rank.size):
            self.arrived.add(peer, self.half)


class StaleResults(Counter):
    def send_combine(self, y, incoming):
        if self.round == FAULTY_ROUND:
            self.results.put = lambda y, incoming: None
        super().send_combine(y, incoming)


class OneWrongBit(Counter):
    def receive_combine(self, outgoing, weights, shared):
        out = super().receive_combine(outgoing, weights, shared)
        out.view(np.uint16)[-1, -1] ^= self.round == FAULTY_ROUND
        return out


class Leaking(Counter):
    kept = ()

    def send_dispatch(self, outgoing):
        self.kept = self.kept, bytes(1000)
        super().send_dispatch(outgoing)


def with_one_routing(protocol):
    """The hardest case for finding stale data: every round fills the same places."""
    return partial(Exchanges, protocol=protocol, hidden=2, routings=1)


def test_the_cases_make_a_million_rounds_of_everything_on_one_node_and_on_two():
    assert sum(case.rounds for case in CASES) == 1_000_000
    for work in (*BUILT_IN_PROTOCOLS, "all-gather", "reduce-scatter", "cores"):
        layouts = {case.layout for case in CASES if case.name.startswith(f"{work}/")}
        assert layouts == {(2,), (1, 1), (4,), (2, 2)}


@pytest.mark.parametrize(
    ("protocol", "wrong"), [(StaleRows, "rows"), (StaleResults, "sums"), (OneWrongBit, "sums")]
)
def test_a_fault_in_one_round_is_found(protocol, wrong):
    with pytest.raises(ranks.ProtocolError, match=f"wrong bits in {wrong} in round {FAULTY_ROUND}"):
        ranks.run(run_rounds, 2, args=(with_one_routing(protocol), 12, 0), backend="sim")


@needs_glibc
@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.parametrize(
    ("protocol", "layout", "words"),
    [
        (StaleResults, (2,), "wrong bits in sums"),
        (Leaking, (2,), "memory is not flat"),
        (Counter, (1, 1), "MPI sees 1 node"),
    ],
)
def test_a_case_fails(protocol, layout, words):
    rounds = 2 * WARM_UP_ROUNDS if protocol is Leaking else 12
    passed, line = judge(Case("planted", with_one_routing(protocol), layout, rounds), seed=0)
    assert not passed and "FAILED" in line and words in line


@needs_glibc
@pytest.mark.mpi
@pytest.mark.slow
@pytest.mark.timeout(330)
def test_a_short_soak():
    if find_library().family != MPICH:
        pytest.skip("only MPICH takes two loopback addresses for two machines")
    done = subprocess.run(
        [sys.executable, "-m", "scripts.soak", "--share", "0.002"],
        env=environment(MPIEXEC_TIMEOUT="75"),  # for each of four jobs, and it ends their ranks
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("rounds right") == len(CASES)
    assert done.stdout.endswith("2,000 rounds in all, with no wrong bit.\n")
