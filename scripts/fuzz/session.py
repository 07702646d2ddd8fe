"""One target under libFuzzer. It goes on after a crash, and keeps one input for each kind."""

import hashlib
import os
import resource
import sys
from functools import partial
from pathlib import Path

import atheris

from scripts.fuzz.mutation import LONGEST_INPUT, mutated
from scripts.fuzz.verdict import crash_of

MOST_NEW_BYTES = 1 << 29
HANG_SECONDS = 60  # on the wall clock, so it allows for a busy machine


def fuzz(name, folder, seconds):
    with (folder / "log").open("w") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    with atheris.instrument_imports(include=["moecomm", "ranks"]):
        from scripts.fuzz.targets import TARGETS
    target, file, kinds = TARGETS[name], folder / "input", set()
    for number, seed in enumerate(target.seeds):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
        (folder / "corpus" / f"seed-{number}-longer").write_bytes(seed + b"\n")  # the other model

    def try_one(data):
        file.write_bytes(data)
        crash = crash_of(partial(target.read, file), target.error)
        if crash and crash.kind not in kinds:
            kinds.add(crash.kind)
            kept = folder / "crashes" / hashlib.sha256(data).hexdigest()[:12]
            kept.write_bytes(data)
            print(f"CRASH {kept}: {crash.kind}: {crash.detail!r:.160}", file=sys.stderr)

    options = [
        f"-max_total_time={seconds}",
        f"-max_len={LONGEST_INPUT}",
        f"-timeout={HANG_SECONDS}",
        f"-artifact_prefix={folder / 'crashes'}/",
        "-print_final_stats=1",
    ]
    mutator = partial(mutated, words=target.words)
    atheris.Setup([name, str(folder / "corpus"), *options], try_one, custom_mutator=mutator)
    limit_memory()
    atheris.Fuzz()


def limit_memory():
    """Makes a huge allocation fail, even one whose pages are never touched."""
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + MOST_NEW_BYTES,) * 2)
