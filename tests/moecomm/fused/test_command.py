"""`moecomm matmul`"""

from functools import partial

import pytest

from moecomm._fused.all_gather import AllGatherMatmul
from moecomm._fused.inbox import Inbox
from moecomm._fused.names import OPERAND_FORMATS, OPERATORS
from moecomm._fused.reduce_scatter import MatmulReduceScatter
from tests.moecomm.command import launched
from tests.ranks.mpi_support import two_nodes
from tests.ranks.trace.reader import Trace

both = pytest.mark.parametrize("operator", OPERATORS)
SMALL = "--rows", 6, "--depth", 66, "--columns", 5, "--tile", "2x4"
SMALL += "--tail-slices", 2, "--tail-rows", 1
A_PAIR = {"all-gather": 6 * (66 + 4), "reduce-scatter": 6 * 5 * 4}  # bytes, in int8


@pytest.fixture
def simulate(command):
    return partial(command, "matmul", "--backend", "sim", "-n", 2, *SMALL)


@both
@pytest.mark.parametrize("name", OPERAND_FORMATS)
def test_every_format_is_verified(simulate, operator, name):
    run = simulate(operator, "--quant", name, "--dtype", "float16", "--rounds", 1, "--json").json
    assert (run["verified"], run["mismatch"], run["quant"]) == (True, None, name)


def test_the_report(simulate):
    done = simulate("reduce-scatter", "-n", 3, "--ranks-per-node", 2)
    assert (done.status, done.err) == (0, "")
    assert done.out.splitlines() == [
        "Verified: matmul + reduce-scatter of seeded operands equals the sum of whole matmuls, "
        "bit for bit",
        "3 simulated ranks on 2 nodes, bfloat16, quant int8, 3 rounds",
        "Each rank: multiplies [18, 66] by [66, 5], and keeps 6 rows of the sum",
        "Tile plan: 2 head slices of 2 rows and 2 tail slices of 1 row, in 2x4 tiles on 4 cores",
        "Bytes a round: 720 B, 480 B between nodes",
    ]


@pytest.mark.mpi
@both
def test_it_starts_its_own_ranks_and_writes_a_trace(command, operator, tmp_path):
    path = tmp_path / "trace.json"
    run = command("matmul", operator, *SMALL, "-n", 2, "--trace", path, "--json").json
    assert (run["verified"], run["backend"]) == (True, "mpi")
    assert run["traffic"]["matrix"] == [[0, A_PAIR[operator]], [A_PAIR[operator], 0]]
    flights = Trace(path).on("core 0 link", "flight")
    assert sum(flight["args"]["bytes"] for flight in flights) == 3 * A_PAIR[operator]


@pytest.mark.mpi
@pytest.mark.parametrize(
    "operator", [OPERATORS[0], pytest.param(OPERATORS[1], marks=pytest.mark.slow)]
)
def test_under_a_launcher_on_two_nodes(operator, tmp_path):
    path, hosts = tmp_path / "trace.json", two_nodes("127.0.0.1:2,127.0.0.2:1")
    command = "-m", "moecomm", "matmul", *SMALL, operator
    run = launched(3, *command, "--json", "--trace", path, **hosts).json
    assert (run["verified"], run["node_of_rank"]) == (True, [0, 0, 1])
    assert run["traffic"]["bytes_between_nodes"] == 4 * A_PAIR[operator]
    assert Trace(path).metadata["ranks"] == 3


@pytest.mark.parametrize(
    ("operator", "kind"), [("all-gather", AllGatherMatmul), ("reduce-scatter", MatmulReduceScatter)]
)
def test_one_wrong_bit_fails_the_run(simulate, monkeypatch, operator, kind):
    call = kind.__call__

    def faulty(self, *args, **options):
        out = call(self, *args, **options)
        if (self._rank.id, self._inbox.calls) == (1, 3):
            out.view("u2")[-1, -1] ^= 1
        return out

    monkeypatch.setattr(kind, "__call__", faulty)
    done = simulate(operator)
    assert done.status == 1
    assert done.out.startswith("FAILED: the output of rank 1 in round 2 differs")


def test_a_race_fails_the_run_and_keeps_its_trace(simulate, monkeypatch, tmp_path):
    monkeypatch.setattr(Inbox, "wait", lambda *_: None)
    done = simulate("all-gather", "--trace", tmp_path / "trace.json")
    assert done.status == 1 and "race: " in done.err and "the same --seed" in done.err
    assert Trace(tmp_path / "trace.json").findings


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quant", "int8-asym"], "'int8-asym', but the matmuls take no offsets: use int8"),
        (["--quant", "int9"], "--quant is 'int9', which is not known"),
        (["--quant", "mxfp4", "--depth", 3], "--depth is 3, but mxfp4 packs two"),
        (["--dtype", "int8"], "--dtype is 'int8'"),
        (["--rows", 0], "--rows is 0"),
        (["--rows", -1], "'-1' must be a whole number"),
        (["--rows", 7], "--head-slices is 2, but must divide the 5 rows"),
        (["--rows", 1], "--tail-slices * --tail-rows is 2, but must be at most the 1 rows"),
        (["--tail-rows", 0], "--tail-slices is 2 and --tail-rows is 0"),
        (["--cores", 0], "--cores is 0"),
        (["--tile", "0x4"], "'0x4' must be rows and columns"),
        (["--split", "half"], "'half' must be rows and columns"),
        (["-n", 0], "--ranks is 0"),
        (["--ranks-per-node", 0], "--ranks-per-node is 0"),
        (["--rows", 10**9], "use a larger --tile"),
        (["--depth", 10**14], "smaller --rows, --depth or --columns"),
        (["--trace", "no/such/folder/trace.json"], "no/such/folder"),
    ],
)
def test_bad_flags(simulate, flags, message):
    assert message in simulate("all-gather", *flags).refusal()


def test_the_operator_must_be_named(command):
    assert "operator" in command("matmul").refusal()
    assert "reduce-scatter" in command("matmul", "all-reduce").refusal()
