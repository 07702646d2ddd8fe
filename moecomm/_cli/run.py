"""`moecomm run`"""

import os
from argparse import Namespace

import numpy as np

import ranks
from moecomm._cli.leader import once
from moecomm._cli.main import FAULT, FINE
from moecomm._cli.output import console, print_json, progress
from moecomm._errors import InputError
from moecomm._exchange.spec import ExchangeSpec
from moecomm._experiment.experiment import Experiment
from moecomm._experiment.program import RankResult, run_rank
from moecomm._experiment.summary import summarize
from moecomm._experiment.verify import verify
from moecomm._files.models import load_model, load_weights
from moecomm._files.tensors import check_output, read_input, write_output
from moecomm._layer.seeded import SeededWeights
from moecomm._report.terminal import print_run
from moecomm._report.units import counted

_DEFAULT_RANKS = 4
_DEFAULT_TOKENS = 128


def main(options: Namespace) -> int:
    experiment = once(lambda: _experiment(options))
    results = _execute(experiment, options)
    return once(lambda: _conclude(experiment, results, options))


def _experiment(options: Namespace) -> Experiment:
    size = _rank_count(options)
    if options.output is not None:
        check_output(options.output)
    if options.input is not None and options.tokens is not None:
        raise InputError("--tokens makes seeded tokens, but --input has its own: give only one")
    model = load_model(options.model)
    batch = None if options.input is None else read_input(options.input, model, ranks=size)
    per_rank = _DEFAULT_TOKENS if options.tokens is None else options.tokens
    tokens = len(batch.hidden_states) if batch else size * per_rank
    spec = ExchangeSpec(
        num_experts=model.num_experts,
        hidden=model.hidden,
        top_k=model.top_k,
        max_tokens=-(-tokens // size),
        dtype={"bf16": "bfloat16", "fp16": "float16"}.get(options.dtype, options.dtype),
        quant=options.quant,
        protocol=options.protocol,
        rounding=options.rounding,
    )
    weights = load_weights(options.model, model, layer=options.layer)
    return Experiment(
        model=model,
        weights=weights or SeededWeights(model, options.seed),
        layer=options.layer if weights else None,
        spec=spec,
        ranks=size,
        tokens=tokens,
        batch=batch,
        rounds=options.rounds,
        seed=options.seed,
    )


def _rank_count(options: Namespace) -> int:
    launcher = ranks.launcher()
    started = launcher.size if launcher else None
    if started and options.backend == "mpi" and options.ranks not in (None, started):
        raise InputError(
            f"-n is {options.ranks}, but the launcher started {counted(started, 'rank')}: "
            "leave out -n"
        )
    return options.ranks or started or _DEFAULT_RANKS


def _execute(experiment: Experiment, options: Namespace) -> list[RankResult]:
    on_mpi = options.backend == "mpi"
    blas_threads = max(1, (os.cpu_count() or 1) // experiment.ranks) if on_mpi else None

    def run() -> list[RankResult]:
        return ranks.run(
            run_rank,
            experiment.ranks,
            args=(experiment, blas_threads),
            backend=options.backend,
            seed=options.seed,
            ranks_per_node=options.ranks_per_node,
            max_steps=2**62,  # rounds are counted, so length is no sign of a fault
        )

    with progress(f"Running {counted(experiment.ranks, 'rank')}"):
        return run() if on_mpi else once(run)


def _conclude(experiment: Experiment, results: list[RankResult], options: Namespace) -> int:
    with progress("Verifying", experiment.spec.num_experts) as advance:
        verdict = verify(experiment, results, advance)
    summary = summarize(experiment, options.backend, results, verdict)
    if options.output and summary["verified"]:
        write_output(options.output, np.concatenate([result.output for result in results]))
    if options.json:
        print_json(summary)
    else:
        print_run(console(), summary)
    return FINE if summary["verified"] else FAULT
