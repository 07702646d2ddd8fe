"""The peak memory of `moecomm run --backend sim`, beside that of another version."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from scripts.benchmarks.versions import THIS_VERSION, add_against, python

TINY_MODEL = {
    "model_type": "granitemoe",
    "hidden_size": 64,
    "intermediate_size": 32,
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 3,
}
RUNS = "-n 256", "-n 24 --protocol flags --rounds 4", "-n 24 --protocol flags --rounds 64"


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_against(parser)
    other = parser.parse_args().against
    for flags in RUNS:
        ours, beside = peak_mib(THIS_VERSION, flags), ""
        if other:
            theirs = peak_mib(other, flags)
            beside = f", which is {ours / theirs:.0%} of the other version's {theirs:,.0f}"
        print(f"peak MiB with {flags}: {ours:,.0f}{beside}", flush=True)


if __name__ == "__main__":
    main()
