"""The closed form against a twin that draws tokens, and against a plan."""

from dataclasses import replace

import pytest

import moecomm
from moecomm._fit.cases import Case
from moecomm._fit.model import Work
from moecomm._plan.topology import Topology
from tests.moecomm.fit import twin

# No fixed costs, behind which a wrong count could hide.
BARE = twin.CLUSTER | {"dispatch_fixed_us": 0, "combine_fixed_us": 0, "between_nodes_latency_us": 0}


def closed_form(row, machine):
    topology = Topology(name="lab", ranks_per_node=row["ranks_per_node"], **machine)
    return Work.of([Case(*(row[name] for name in Case._fields))]).times_us(topology).item()


@pytest.mark.slow
@pytest.mark.parametrize("once_per", ["expert", "rank", "node"])
@pytest.mark.parametrize(
    "sizes",
    [
        {"ranks": 2},
        {"ranks": 8, "experts": 8, "top_k": 2},
        {"ranks": 32, "top_k": 8},
        {"ranks": 20, "experts": 70},  # a last node that is half empty, and experts left over
        {"ranks": 16, "groups": 8, "top_groups": 3, "top_k": 6},
        {"ranks": 4, "ranks_per_node": 2, "groups": 8, "top_groups": 2},
        {"ranks": 12, "ranks_per_node": 4, "experts": 48, "groups": 8, "top_groups": 2},
    ],
    ids=str,
)
def test_expected_traffic_equals_the_mean_of_drawn_traffic(sizes, once_per):
    machines = BARE, BARE | {"mesh": True, "row_us": 0.05, "between_nodes_gb_per_s": 400}
    for row in twin.grid(tokens=[128], once_per=[once_per]):
        for machine in machines:
            drawn = twin.time_us(row | sizes, machine)
            assert closed_form(row | sizes, machine) == pytest.approx(drawn, rel=0.04)


def test_the_busiest_rank_of_few_tokens_is_far_above_the_mean():
    row = twin.case(ranks=32, tokens=2)
    mean_us = 2 * 4 * 24 / 32 * 4096 / 21e3
    drawn = twin.time_us(row, BARE, draws=200)
    assert drawn > 1.7 * mean_us
    assert closed_form(row, BARE) == pytest.approx(drawn, rel=0.06)


def test_a_single_rank_uses_no_link():
    assert closed_form(twin.case(ranks=1), twin.CLUSTER | {"within_node_latency_us": 5}) == 12


@pytest.mark.parametrize(
    ("ranks", "once_per", "protocol"),
    [
        (8, "expert", "counter"),
        (32, "expert", "flags"),
        (4, "rank", "dedup"),
        (16, "node", "hierarchical"),
        (32, "node", "hierarchical"),
    ],
)
@pytest.mark.parametrize(("groups", "top_groups"), [(1, 1), (8, 4)])
def test_a_plan_gives_the_time_that_the_fit_predicts(
    table, tmp_path, ranks, once_per, protocol, groups, top_groups
):
    rows = twin.grid(ranks=[8, 16], tokens=[1, 32], once_per=[once_per])
    sizes = {"ranks": ranks, "tokens": 512, "hidden": 7168, "experts": 256, "top_k": 8}
    sizes |= {"groups": groups, "top_groups": top_groups, "once_per": once_per}
    wanted = [twin.case(**sizes, row_bytes=7392), twin.case(**sizes, phase="combine")]
    file = tmp_path / "lab.toml"
    fit = moecomm.fit(
        table(twin.measured(rows, twin.CLUSTER)), output=file, predict=table(wanted, "wanted.csv")
    )
    gating = moecomm.Gating(groups=groups, top_groups=top_groups)
    model = replace(moecomm.load_model("deepseek-v3"), gating=gating)
    plan = moecomm.plan(
        model=model, ranks=ranks, tokens=512, quant="fp8", protocol=protocol, topology=file
    )
    assert plan.topology == fit.topology
    times = [plan.dispatch.time_us, plan.combine.time_us]
    assert times == pytest.approx(fit.predicted_us, rel=0.03)
