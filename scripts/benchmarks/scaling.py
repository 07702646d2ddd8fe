"""How the command's start-up, time and memory grow with tokens, rounds and ranks."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import ml_dtypes
import numpy as np

import moecomm
import ranks

COMMAND = Path(sys.executable).with_name("moecomm")
SMALL_MODEL = {
    "model_type": "granitemoe",
    "hidden_size": 256,
    "intermediate_size": 64,
    "num_local_experts": 128,
    "num_experts_per_tok": 4,
    "num_hidden_layers": 1,
}


def timed(*arguments):
    """The wall time of a command, and what it printed."""
    start = perf_counter()
    done = subprocess.run([COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, check=True)
    return perf_counter() - start, done.stdout


def layer_seconds(*flags):
    """A run's time in the layer itself, without the start-up that would flatter a ratio."""
    run = json.loads(timed("run", "-n", 2, "--json", *flags)[1])
    return run["rounds"] * max(map(sum, zip(*run["host_seconds"].values(), strict=True)))


def growth(flag, few, *flags):
    turns = [[layer_seconds(flag, count, *flags) for count in (few, 10 * few)] for _ in range(3)]
    return median(many / one for one, many in turns)


def memory_over_rows(rank, quant):
    """The most that a round allocates, over the 16-bit size of the rows that it receives."""
    model = moecomm.load_model("granite-1b")
    spec = moecomm.ExchangeSpec(num_experts=32, hidden=1024, top_k=8, max_tokens=1024, quant=quant)
    layer = moecomm.Layer(rank, spec, model=model, weights=moecomm.SeededWeights(model))
    x = np.random.default_rng(rank.id).standard_normal((1024, 1024)).astype(ml_dtypes.bfloat16)
    tracemalloc.start()
    rows = layer(x).counts.sum()
    return tracemalloc.get_traced_memory()[1] / (rows * x[0].nbytes)


def main():
    print(f"moecomm --help: {median(timed('--help')[0] for _ in range(9)):.2f} s")
    print(f"moecomm run: {median(timed('run')[0] for _ in range(3)):.1f} s")
    print(f"10 times the tokens: {growth('--tokens', 128):.1f} times the time")
    print(f"10 times the rounds: {growth('--rounds', 4):.1f} times the time")
    for quant in ("none", "int8"):
        ratio = max(ranks.run(memory_over_rows, 2, args=(quant,), backend="mpi"))
        print(f"memory beyond windows and weights, {quant}: {ratio:.1f} times the rows received")
    with TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(SMALL_MODEL))
        for size, backend in ((32, "mpi"), (128, "sim")):
            flags = "-n", size, "--backend", backend, "--model", config, "--tokens", 8
            print(f"{size} ranks on {backend}, a small model: {timed('run', *flags)[0]:.0f} s")


if __name__ == "__main__":
    main()
