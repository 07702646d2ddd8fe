"""The checker's speed and the simulator's memory, beside those of another version of this project.

Each version runs in processes of its own, in turns. Speed is by processor time, so a busy machine
disturbs it little.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
TINY_MODEL = {
    "model_type": "granitemoe",
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 3,
}
# Both versions run this version's program, and each line of input asks for a turn.
TAKE_TURNS = """
import runpy, sys, time
checker = runpy.run_path(sys.argv[1])
rows = checker["random_rows"]()
for _ in sys.stdin:
    print(checker["our_rate"](rows, time.process_time), flush=True)
"""


def python(version, *arguments, **options):
    """`-P` keeps the working folder off the path, so that `version` comes first."""
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(version)}, **options)


def checker_rates(versions, turns):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def turn(child):
        print(file=child.stdin, flush=True)
        return float(child.stdout.readline())

    with ExitStack() as stack:
        children = [
            stack.enter_context(python(version, "-c", TAKE_TURNS, HERE / "checker.py", **pipes))
            for version in versions
        ]
        rates = [[turn(child) for child in children] for _ in range(turns)]
    return [median(column) for column in zip(*rates, strict=True)]


def peak_mib(version, flags):
    with TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(TINY_MODEL))
        run = "-m", "moecomm", "run", "--backend", "sim", "--model", config, "--tokens", 1
        child = python(version, *run, *flags.split(), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"moecomm run {flags} failed in {version}")
    return usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def show(what, ours, theirs=None):
    beside = f", against {theirs:,.0f}: {ours / theirs:.2f}x" if theirs else ""
    print(f"{what}: {ours:,.0f}{beside}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, metavar="FOLDER", help="another version's source")
    parser.add_argument("--repeats", type=int, default=25, help="the checker's turns")
    options = parser.parse_args()
    versions = [HERE.parents[1]]
    if other := options.against:
        if not (other / "ranks").is_dir():
            parser.error(f"{other} has no folder 'ranks': give the top of an unpacked version")
        versions.append(other.resolve())
    show("checked copies a second of processor time", *checker_rates(versions, options.repeats))
    for flags in ("-n 256", *(f"-n 24 --protocol flags --rounds {count}" for count in (4, 64))):
        show(f"peak MiB with {flags}", *(peak_mib(version, flags) for version in versions))


if __name__ == "__main__":
    main()
