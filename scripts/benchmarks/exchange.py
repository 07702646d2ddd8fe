"""Dispatch and combine beside another version, MPI's Alltoallv, gloo, and two plain copies.

All take turns. Another version runs in an MPI job of its own, and each job sleeps during the
other's turns. A turn's time is from barrier to barrier, and the experts do nothing. The gloo
baseline needs the `bench` extra.
"""

import argparse
import json
import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table

from scripts.benchmarks import exchange_job
from scripts.benchmarks.exchange_job import ALLTOALLV, COPIES, GLOO, PROTOCOLS
from scripts.benchmarks.versions import THIS_VERSION, add_against, python

OTHER = "the other version's counter"
WARM_UP_TURNS = 2  # one for each half of the windows
PROFILED_ROUNDS = 9
PATIENCE_SECONDS = 120


@contextmanager
def job(version, size):
    """Starts an MPI job, and gives a function that asks all its ranks and returns their answers."""
    with ExitStack() as stack:
        address = str(Path(stack.enter_context(TemporaryDirectory()), "socket"))
        server = stack.enter_context(socket.create_server(address, family=socket.AF_UNIX))
        server.settimeout(PATIENCE_SECONDS)
        stack.enter_context(python(version, exchange_job.__file__, size, address, version))
        links = []
        for _ in range(size):
            with server.accept()[0] as connection:
                links.append(stack.enter_context(connection.makefile("rw")))

        def ask(*request):
            for link in links:
                print(json.dumps(request), file=link, flush=True)
            answers = [link.readline() for link in links]
            if not all(answers):
                raise SystemExit(f"the job of {version} failed")
            return list(map(json.loads, answers))

        yield ask


def contest(size, peers, against, repeats):
    """The median seconds of each contestant's round, and of each step of each protocol's."""
    with ExitStack() as stack:
        ours = stack.enter_context(job(THIS_VERSION, size))
        contestants = {name: (ours, name) for name in PROTOCOLS}
        if against:
            contestants[OTHER] = stack.enter_context(job(against, size)), "counter"
        contestants |= {name: (ours, name) for name in peers}

        rows = {frozenset(ask("prepare", name)) for ask, name in contestants.values()}
        if len(rows - {frozenset([None])}) > 1:
            raise SystemExit("the exchanges deliver different rows")
        turns = [turn(contestants, seed) for seed in range(WARM_UP_TURNS + repeats)]
        profiles = {
            name: medians([each for _ in range(PROFILED_ROUNDS) for each in ours("profile", name)])
            for name in PROTOCOLS
        }
    return medians(turns[WARM_UP_TURNS:]), profiles


def turn(contestants, seed):
    """In a shuffled order, since each finds the caches as the one before it left them."""
    order = Random(seed).sample(list(contestants.items()), len(contestants))
    seconds = {label: max(ask("time", name)) for label, (ask, name) in order}
    return {label: seconds[label] for label in contestants}


def medians(records):
    return {key: median(record[key] for record in records) for key in records[0]}


def show(size, seconds, profiles):
    rounds = table(f"{size} ranks", "ms", *(f"{name} is" for name in PROTOCOLS))
    for label, time in seconds.items():
        ratios = [] if label in PROTOCOLS else [ratio(time / seconds[name]) for name in PROTOCOLS]
        rounds.add_row(label, f"{1e3 * time:.1f}", *ratios)
    steps = table("one rank's processor time, ms", *PROTOCOLS)
    for step in profiles[PROTOCOLS[0]]:
        steps.add_row(step, *(f"{1e3 * profiles[name][step]:.1f}" for name in PROTOCOLS))
    Console().print("", rounds, "", steps)


def ratio(speedup):
    return f"{speedup:.2f}x as fast" if speedup >= 1 else f"{1 / speedup:.2f}x as slow"


def table(first, *numbers):
    made = Table(first, box=None)
    for heading in numbers:
        made.add_column(heading, justify="right")
    return made


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 8], choices=[1, 2, 4, 8, 16])
    parser.add_argument("--repeats", type=int, default=41, help="timed turns of each")
    parser.add_argument("--gloo", action=argparse.BooleanOptionalAction, default=True)
    add_against(parser)
    options = parser.parse_args()
    peers = [ALLTOALLV, GLOO, COPIES] if options.gloo else [ALLTOALLV, COPIES]
    print(exchange_job.SHAPE)
    for size in options.ranks:
        show(size, *contest(size, peers, options.against, options.repeats))


if __name__ == "__main__":
    main()
