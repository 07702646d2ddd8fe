"""Fuzzes each parser in turn with atheris, and lists the inputs that crash it."""

import argparse
import multiprocessing
import re
import resource
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path


def main():
    # Not at the top: each session imports this module again, and must instrument the parsers first.
    from scripts.fuzz.targets import TARGETS

    parser = argparse.ArgumentParser(prog="python -m scripts.fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(TARGETS)} (default: all)")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(tempfile.gettempdir(), "moecomm-fuzz"),
        help="keeps each target's corpus, crashes and log (default: %(default)s)",
    )
    flags = parser.parse_args()
    if unknown := [name for name in flags.targets if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]!r}: use some of {', '.join(TARGETS)}")
    if flags.seconds < 1:  # libFuzzer takes 0 for no bound
        parser.error(f"--seconds is {flags.seconds}, but it must be at least 1")
    if not find_spec("atheris"):
        parser.error("atheris is not installed: run scripts/setup fuzz")
    passed = [run(name, flags.folder / name, flags.seconds) for name in flags.targets or TARGETS]
    return 0 if all(passed) else 1


def run(name, folder, seconds):
    """In a process of its own, since libFuzzer ends the one that it runs in."""
    from scripts.fuzz.session import fuzz  # needs atheris

    crashes, log = folder / "crashes", folder / "log"
    crashes.mkdir(parents=True, exist_ok=True)
    (folder / "corpus").mkdir(exist_ok=True)
    for old in crashes.iterdir():  # tried again, and so listed only if it still crashes
        old.replace(folder / "corpus" / old.name)
    before = children_seconds()
    session = multiprocessing.get_context("spawn").Process(
        target=fuzz, args=(name, folder, seconds)
    )
    session.start()
    session.join()
    text = log.read_text(errors="replace")
    inputs = sum(map(int, re.findall(r"number_of_executed_units: (\d+)", text)))
    print(f"{name}: {inputs:,} inputs in {children_seconds() - before:.0f} s of processor time")
    for crash in (found := re.findall(r"^CRASH (.*)", text, re.MULTILINE)):
        print(f"  {crash}")
    if session.exitcode:
        print(f"  stopped early, with status {session.exitcode}: see {log}")
    return not found and not session.exitcode


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    sys.exit(main())
