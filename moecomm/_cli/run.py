"""`moecomm run`"""

import os
from argparse import Namespace
from functools import partial

import numpy as np

import ranks
from moecomm._cli.leader import once
from moecomm._cli.main import FAULT, FINE
from moecomm._cli.output import console, print_json, progress
from moecomm._errors import InputError
from moecomm._exchange.spec import ExchangeSpec
from moecomm._experiment.experiment import Experiment
from moecomm._experiment.program import RankResult, run_rank
from moecomm._experiment.summary import Summary, summarize
from moecomm._experiment.verify import verify
from moecomm._files.models import load_model, load_weights
from moecomm._files.tensors import check_output, read_input, require_finite, write_output
from moecomm._layer.experts import require_packable
from moecomm._layer.norm import Norm
from moecomm._layer.seeded import SeededWeights
from moecomm._report.terminal import print_formats, print_run
from moecomm._report.units import counted

_DEFAULT_RANKS = 4
_DEFAULT_TOKENS = 128
_MOST_RANKS = 1024


def main(options: Namespace) -> int:
    runs = []
    for experiment in once(lambda: _experiments(options)):
        results = _execute(experiment, options)
        runs.append(once(partial(_conclude, experiment, results, options)))
    return once(lambda: _show(runs, options))


def _experiments(options: Namespace) -> list[Experiment]:
    """One for each format, all checked before the first is run."""
    size = _rank_count(options)
    if options.output is not None:
        check_output(options.output)
        if len(options.quant) > 1:
            raise InputError("--output holds one result, but --quant names several: give only one")
    if options.input is not None and options.tokens is not None:
        raise InputError("--tokens makes seeded tokens, but --input has its own: give only one")
    model = load_model(options.model)
    batch = None if options.input is None else read_input(options.input, model, ranks=size)
    per_rank = _DEFAULT_TOKENS if options.tokens is None else options.tokens
    tokens = len(batch.hidden_states) if batch else size * per_rank
    specs = [
        ExchangeSpec(
            num_experts=model.num_experts,
            hidden=model.hidden,
            top_k=model.top_k,
            max_tokens=-(-tokens // size),
            dtype={"bf16": "bfloat16", "fp16": "float16"}.get(options.dtype, options.dtype),
            quant=name,
            protocol=options.protocol,
            rounding=options.rounding,
        )
        for name in options.quant
    ]
    if batch:
        require_finite(options.input, batch, specs[0].dtype, ranks=size)
    stored = load_weights(options.model, model, layer=options.layer)
    weights = stored or SeededWeights(model, options.seed)
    for spec in specs:
        require_packable(model, spec)
        if options.norm:
            Norm(spec, model, weights)  # so that a wrong format or a missing gain is refused now
    return [
        Experiment(
            model=model,
            weights=weights,
            layer=options.layer if stored else None,
            spec=spec,
            ranks=size,
            tokens=tokens,
            batch=batch,
            norm=options.norm,
            rounds=options.rounds,
            seed=options.seed,
        )
        for spec in specs
    ]


def _rank_count(options: Namespace) -> int:
    launcher = ranks.launcher()
    started = launcher.size if launcher else None
    if started and options.backend == "mpi" and options.ranks not in (None, started):
        raise InputError(
            f"-n is {options.ranks}, but the launcher started {counted(started, 'rank')}: "
            "leave out -n"
        )
    if (options.ranks or 0) > _MOST_RANKS and not started:
        raise InputError(
            f"-n is {options.ranks}, but one machine runs at most {_MOST_RANKS} ranks: use fewer"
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

    with progress(f"Running {experiment.spec.quant} on {counted(experiment.ranks, 'rank')}"):
        return run() if on_mpi else once(run)


def _conclude(experiment: Experiment, results: list[RankResult], options: Namespace) -> Summary:
    with progress("Verifying", experiment.spec.num_experts) as advance:
        verdict = verify(experiment, results, advance)
    summary = summarize(experiment, options.backend, results, verdict)
    if options.output and summary["verified"]:
        write_output(options.output, np.concatenate([result.output for result in results]))
    return summary


def _show(runs: list[Summary], options: Namespace) -> int:
    verified = all(run["verified"] for run in runs)
    if options.json:
        common = {key: runs[0][key] for key in ("ranks", "nodes", "backend")}
        print_json(runs[0] if len(runs) == 1 else {"verified": verified, **common, "runs": runs})
    elif len(runs) == 1:
        print_run(console(), runs[0])
    else:
        print_formats(console(), runs)
    return FINE if verified else FAULT
