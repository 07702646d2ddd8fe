"""Checked single-row copies a second, beside JAX's Pallas interpreter and another version.

Each side has a process of its own, and they take turns. A first run, which compiles the Pallas
kernel, is not counted. Every run's sums are checked.
"""

import argparse
import os
import signal
from contextlib import ExitStack, contextmanager
from statistics import mean
from subprocess import PIPE
from typing import NamedTuple

from scripts.benchmarks import combine
from scripts.benchmarks.versions import THIS_VERSION, add_against, python

SEEDS = range(16)  # four schedules of each policy, for each run of the far slower interpreter
MOST_SECONDS_A_RUN = 120  # the interpreter has no report of a deadlock, and would wait for ever
XLA = {
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": str(combine.SIZE),
    "PJRT_NPROC": "16",  # a device blocks a thread of this pool, which has one a core by default
}


class Seconds(NamedTuple):
    wall: float
    processor: float


class Side:
    """A process that runs the combine whenever it is asked to."""

    def __init__(self, name, process):
        self.runs = []
        self._name = name
        self._process = process

    def run(self, seed):
        signal.signal(signal.SIGALRM, lambda *_: self._process.kill())
        signal.alarm(MOST_SECONDS_A_RUN)
        print(seed, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        signal.alarm(0)
        if not answer:
            raise SystemExit(f"{self._name} failed, or took over {MOST_SECONDS_A_RUN} s for a run")
        self.runs.append(Seconds(*map(float, answer.split())))

    def rate(self, clock):
        """By the mean, since the policies differ in speed and a check uses all alike."""
        seconds = mean(getattr(run, clock) for run in self.runs[1:])
        return combine.SIZE * combine.ROWS / seconds


@contextmanager
def side(name, version, *arguments, variables=None, on_one_core=False):
    pipes = {"stdin": PIPE, "stdout": PIPE, "text": True}
    with python(version, *arguments, variables=variables, **pipes) as process:
        if on_one_core and hasattr(os, "sched_setaffinity"):  # virtual cores differ in speed
            os.sched_setaffinity(process.pid, {min(os.sched_getaffinity(0))})
        started = Side(name, process)
        started.run(0)
        yield started


def show(what, clock, ours, theirs):
    rate, other = ours.rate(clock), theirs.rate(clock)
    print(f"{what}: {rate:,.0f} against {other:,.0f}, or {rate / other:.3g} times as many")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_against(parser)
    parser.add_argument("--repeats", type=int, default=5, help="turns of the interpreter")
    options = parser.parse_args()
    versions = [THIS_VERSION, *filter(None, [options.against])]
    with ExitStack() as stack:
        checkers = [
            stack.enter_context(side(version, version, combine.__file__, on_one_core=True))
            for version in versions
        ]
        module = "-m", "scripts.benchmarks.pallas_combine"
        pallas = stack.enter_context(side("Pallas", THIS_VERSION, *module, variables=XLA))
        for _ in range(options.repeats):
            pallas.run(0)
            for seed in SEEDS:
                for checker in checkers:
                    checker.run(seed)
    print(f"checked single-row copies a second, on {combine.SIZE} ranks")
    # The interpreter has threads, so processor time would count against it.
    show("beside the Pallas interpreter, by the wall clock", "wall", checkers[0], pallas)
    if options.against:
        show("beside the other version, by processor time", "processor", *checkers)


if __name__ == "__main__":
    main()
