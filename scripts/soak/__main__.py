"""Runs the protocols, the fused matmuls and cores for many rounds, with randomly late ranks.

Every round is compared bit for bit, and memory must stay flat. It needs Linux, glibc and MPICH.
"""

import argparse
import itertools
import math
import os
import subprocess
import sys
from fnmatch import fnmatchcase
from fractions import Fraction

import ranks
from ranks._host.cores import thread_limits
from ranks._host.library import find_library
from scripts.soak.cases import CASES
from scripts.soak.verdict import judge

_SETTINGS = {
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_NET_DEVICES": "lo",
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # or a flush spins while its target has no processor
}


def main():
    flags = parse()
    cases = [
        case._replace(rounds=math.ceil(case.rounds * flags.share))
        for case in CASES
        if any(fnmatchcase(case.name, pattern) for pattern in flags.cases)
    ]
    if flags.list:
        print(*(f"{case.name}: {case.rounds:,} rounds" for case in cases), sep="\n")
        return 0
    if launcher := ranks.launcher():
        return run_as_rank(cases, flags.seed, launcher.rank)
    by_layout = itertools.groupby(cases, lambda case: case.layout)
    statuses = [launch(layout, some, flags) for layout, some in by_layout]
    if any(statuses):
        return "The soak failed."
    print(f"{sum(case.rounds for case in cases):,} rounds in all, with no wrong bit.")
    return 0


def parse():
    parser = argparse.ArgumentParser(prog="python -m scripts.soak", description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=["*"], help="such as flags/2, 'cores/*' or '*+*' (default: all)"
    )
    parser.add_argument("--share", type=Fraction, default=1, help="of the rounds (default: 1)")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--list", action="store_true", help="only name the cases and their rounds")
    flags = parser.parse_args()
    if flags.share <= 0:
        parser.error(f"--share is {flags.share}, but it must be above 0")
    if flags.seed < 0:
        parser.error(f"--seed is {flags.seed}, but it must be at least 0")
    for pattern in flags.cases:
        if not any(fnmatchcase(case.name, pattern) for case in CASES):
            parser.error(f"no case matches {pattern!r}: --list names them")
    return flags


def launch(layout, cases, flags):
    """Runs this script under mpiexec, which takes each loopback address for a machine."""
    hosts = ",".join(f"127.0.0.{number}:{count}" for number, count in enumerate(layout, 1))
    options = f"-iface lo -launcher fork -hosts {hosts} -n {sum(layout)}"
    script = f"-m scripts.soak --share {flags.share} --seed {flags.seed}"
    command = [find_library().mpiexec(), *options.split(), sys.executable, *script.split()]
    return subprocess.run(
        [*command, *(case.name for case in cases)],
        env=os.environ | _SETTINGS | thread_limits(sum(layout)),
        stdin=subprocess.DEVNULL,
    ).returncode


def run_as_rank(cases, seed, rank):
    all_passed = True
    for case in cases:
        passed, line = judge(case, seed)
        all_passed &= passed
        if rank == 0:
            print(line, flush=True)
    return 0 if all_passed else 1


if __name__ == "__main__":
    sys.exit(main())
