"""`moecomm run`"""

import sys
from argparse import Namespace
from functools import partial

from moecomm._api.files import Files
from moecomm._api.keywords import record_of
from moecomm._api.runs import Runner
from moecomm._cli.lists import scenarios
from moecomm._cli.output import console, print_json
from moecomm._cli.progress import progress
from moecomm._cli.status import FAULT, FINE
from moecomm._io.rank_zero import on_rank_zero, only_on_rank_zero
from moecomm._report.run import print_comparison, print_run
from moecomm._run.rank_count import default_ranks
from moecomm._run.result import RunResult
from moecomm._run.settings import RunSettings
from moecomm._scenario.figures import without_version


def main(options: Namespace) -> int:
    settings = record_of(RunSettings, vars(options))
    if settings.joins_a_launcher:
        # The launcher ends the job at the first failing exit, so all wait until rank 0 has spoken.
        return on_rank_zero(partial(_show, _run(options, settings), options))
    return only_on_rank_zero(lambda: _show(_run(options, settings), options))


def _run(options: Namespace, settings: RunSettings) -> list[RunResult]:
    points = scenarios(
        vars(options) | {"ranks": options.ranks or [default_ranks(settings.backend)]}
    )
    return Runner(settings, record_of(Files, vars(options)), progress, sys.argv).run(points)


def _show(runs: list[RunResult], options: Namespace) -> int:
    first, verified = runs[0], all(run.verified for run in runs)
    if options.json and len(runs) == 1:
        print_json(first.to_json())
    elif options.json:
        common = {"ranks": first.ranks, "nodes": first.nodes, "backend": first.backend}
        print_json({"verified": verified, **common, "runs": [*map(without_version, runs)]})
    elif len(runs) == 1:
        print_run(console(), first)
    else:
        print_comparison(console(), runs)
    return FINE if verified else FAULT
