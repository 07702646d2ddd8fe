"""`moecomm plan`"""

import sys
from argparse import Namespace
from dataclasses import replace
from itertools import product

from moecomm._cli import scenario
from moecomm._cli.leader import once
from moecomm._cli.main import FINE
from moecomm._cli.output import console, print_json, progress
from moecomm._cli.paths import STANDARD_OUTPUT, require_distinct_paths
from moecomm._errors import InputError, require_choice
from moecomm._io.atomic import check_writable, replacing
from moecomm._model.loading import load_model
from moecomm._plan.plan import make_plan
from moecomm._plan.topology_file import load_topology
from moecomm._protocols.lookup import PROTOCOLS
from moecomm._report.plan import print_plan, print_plans
from moecomm._report.plan_csv import as_csv
from moecomm._scenario.figures import Summary
from moecomm._transport.formats import FORMATS

_MOST_RANKS = 4096
_MOST_RANK_PAIRS = 1 << 25  # over all plans: 32 of 1,024 ranks


def main(options: Namespace) -> int:
    return once(lambda: _show(_plans(options), options))


def _plans(options: Namespace) -> list[Summary]:
    _check_flags(options)
    model, plans = load_model(options.model), []
    require_distinct_paths(options, model)
    topology = load_topology(options.topology)
    topology = replace(topology, ranks_per_node=options.ranks_per_node or topology.ranks_per_node)
    with progress("Planning", len(options.ranks)) as advance:
        for ranks in options.ranks:
            workload = scenario.planned_workload(options, model, ranks)
            for protocol, quant in product(options.protocol, options.quant):
                spec = scenario.exchange_spec(options, model, workload, ranks, quant, protocol)
                plans.append(make_plan(model, spec, workload, ranks, topology))
            scenario.save_placement(options, model, workload)
            advance()
    return plans


def _check_flags(options: Namespace) -> None:
    for quant in options.quant:
        require_choice("quant", quant, FORMATS)
    for protocol in options.protocol:
        if protocol not in PROTOCOLS:
            raise InputError(
                f"protocol is {protocol!r}, but a plan knows the traffic of {', '.join(PROTOCOLS)} "
                "only: use one of those, or count your own protocol's with moecomm run"
            )
    if max(options.ranks) > _MOST_RANKS:
        raise InputError(f"-n is {max(options.ranks):,}, but a plan's limit is {_MOST_RANKS:,}")
    pairs = len(options.quant) * len(options.protocol) * sum(n * n for n in options.ranks)
    if pairs > _MOST_RANK_PAIRS:
        raise InputError(
            f"these plans have {pairs:,} pairs of ranks in all, but the limit is "
            f"{_MOST_RANK_PAIRS:,}: compare fewer at a time"
        )
    if options.save_placement is not None and len(options.ranks) > 1:
        raise InputError("--save-placement writes one placement: give -n one number")
    if options.csv == STANDARD_OUTPUT and options.json:
        raise InputError("--csv - and --json both need standard output: give --csv a file")
    if options.csv not in (None, STANDARD_OUTPUT):
        check_writable(options.csv)
    if options.report is not None:
        check_writable(options.report)


def _show(plans: list[Summary], options: Namespace) -> int:
    if options.report is not None:
        from moecomm._report.html import write_report

        write_report(options.report, kind="plan", summaries=plans, command=sys.argv)
    if options.csv not in (None, STANDARD_OUTPUT):
        with replacing(options.csv) as temporary:
            temporary.write_bytes(as_csv(plans))
    if options.csv == STANDARD_OUTPUT:
        _print_utf8(as_csv(plans))
    elif options.json:
        print_json(plans[0] if len(plans) == 1 else {"plans": plans})
    elif len(plans) == 1:
        print_plan(console(), plans[0])
    else:
        print_plans(console(), plans)
    return FINE


def _print_utf8(data: bytes) -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    print(data.decode(), end="")
