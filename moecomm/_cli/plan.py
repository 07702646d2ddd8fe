"""`moecomm plan`"""

import sys
from argparse import Namespace
from contextlib import ExitStack
from functools import partial

from moecomm._api.files import Files
from moecomm._api.keywords import record_of
from moecomm._api.plans import for_a_plan, plan_all
from moecomm._cli.lists import scenarios
from moecomm._cli.output import console, print_json
from moecomm._cli.progress import progress
from moecomm._cli.status import FINE
from moecomm._cli.user_code import interruptible, output_to
from moecomm._errors import InputError
from moecomm._io.rank_zero import only_on_rank_zero
from moecomm._io.targets import names_a_file
from moecomm._plan.plan import Plan
from moecomm._report.plan import print_plan
from moecomm._report.plan_csv import as_csv
from moecomm._report.plan_sweep import print_sweep
from moecomm._scenario.figures import without_version

_STANDARD_OUTPUT = "-"  # for --csv


def main(options: Namespace) -> int:
    return only_on_rank_zero(partial(_plan, options))


def _plan(options: Namespace) -> int:
    prints_csv = options.csv == _STANDARD_OUTPUT
    if prints_csv and options.json:
        raise InputError("--csv - and --json both need standard output: give --csv a file")
    files = record_of(Files, vars(options) | {"csv": None if prints_csv else options.csv})
    of_scenarios, settings = for_a_plan(vars(options))
    points = scenarios(of_scenarios)
    with ExitStack() as stack:
        if any(map(names_a_file, options.protocol)):  # a user's code runs in this process
            stack.enter_context(interruptible())
            stack.enter_context(output_to(sys.stderr, 2))
        plans = plan_all(points, settings, options.topology, files, progress, sys.argv)
    lone = plans[0] if len(plans) == 1 and isinstance(plans[0], Plan) else None
    if prints_csv:
        _print_utf8(as_csv(plans))
    elif options.json and lone:
        print_json(lone.to_json())
    elif options.json:
        print_json({"plans": [*map(without_version, plans)]})
    elif lone:
        print_plan(console(), lone)
    else:
        print_sweep(console(), plans)
    return FINE


def _print_utf8(data: bytes) -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    print(data.decode(), end="")
