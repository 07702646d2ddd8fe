"""Sampling with several jobs against one job, by the wall clock. It needs that many idle cores."""

import argparse
from functools import partial
from operator import eq

import ranks
from scripts.benchmarks.combine import SIZE, combine, random_rows
from scripts.benchmarks.timing import compare, show


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--schedules", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=3, help="turns of each")
    options = parser.parse_args()
    rows = random_rows()
    alone = partial(ranks.check, combine, SIZE, args=(rows,), schedules=options.schedules)
    name, shared = f"jobs={options.jobs}", partial(alone, jobs=options.jobs)
    comparison = compare(name, shared, "jobs=1", alone, agree=eq, repeats=options.repeats)
    show(f"{options.schedules} schedules of a combine on {SIZE} ranks", [comparison])


if __name__ == "__main__":
    main()
