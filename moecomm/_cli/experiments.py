"""From the flags of `moecomm run` to experiments. All are checked before the first one starts."""

from argparse import Namespace
from dataclasses import replace
from itertools import product

import ranks
from moecomm._cli import scenario
from moecomm._cli.paths import require_distinct_paths
from moecomm._cli.rank_counts import rank_counts
from moecomm._errors import InputError
from moecomm._io.atomic import check_writable
from moecomm._layer.experts import require_runnable
from moecomm._layer.norm import Norm
from moecomm._model.layers import moe_layer
from moecomm._model.loading import load_model
from moecomm._model.model import Model, Weights
from moecomm._model.seeded import SeededWeights
from moecomm._protocols.lookup import protocol_class
from moecomm._run.experiment import Experiment
from moecomm._run.memory_guard import require_memory
from moecomm._workload.tensors import Batch, check_output, read_input, require_finite
from moecomm._workload.workload import Workload

_MOST_SEEDED_PARAMETERS = 1_000_000_000  # more would take a minute to make, and mean nothing


def experiments(options: Namespace) -> list[Experiment]:
    """One for each rank count, protocol and format."""
    sizes = rank_counts(options)
    _check_destinations(options, len(sizes) * len(options.protocol) * len(options.quant))
    model = load_model(options.model)
    require_distinct_paths(options, model)
    batch = _batch(options, model, sizes[0])
    weights = scenario.weights_of(options, model)
    reason, notes = _why_exchange_only(options, model, weights)
    seeded = isinstance(weights, SeededWeights)
    found = []
    for size in sizes:
        workloads = _workloads(options, model, batch, size)
        found += [
            Experiment(
                model=model,
                weights=weights,
                layer=None if seeded else moe_layer(model, options.layer),
                spec=scenario.exchange_spec(options, model, workload, size, name, protocol),
                ranks=size,
                workload=replace(workload, notes=notes + workload.notes),
                batch=batch,
                norm=options.norm,
                exchange_only=bool(options.exchange_only or reason),
                exchange_only_reason=reason,
                rounds=options.rounds,
                seed=options.seed,
            )
            for protocol, (name, workload) in product(options.protocol, workloads.items())
        ]
    for experiment in found:
        _check(experiment, options)
    scenario.save_placement(options, model, found[0].workload)
    return found


def _check_destinations(options: Namespace, runs: int) -> None:
    for flag, check, count in (
        ("output", check_output, runs),
        ("trace", check_writable, runs),
        ("save_placement", check_writable, len(options.ranks or ())),
        ("report", check_writable, 1),
    ):
        if getattr(options, flag) is not None:
            check(getattr(options, flag))
            if count > 1:
                raise InputError(
                    f"--{flag.replace('_', '-')} holds one result, but the lists ask for {count}: "
                    "give only one value of each"
                )


def _batch(options: Namespace, model: Model, size: int) -> Batch | None:
    if options.input is None:
        return None
    if options.tokens is not None:
        raise InputError("--tokens makes seeded tokens, but --input has its own: give only one")
    batch = read_input(options.input, model, ranks=size)
    if options.norm and batch.residual is None:
        raise InputError(
            f"{options.input!r} has no residual, so its tokens may be normalised already: for "
            "--norm, save them from before the norm, with a residual (which may be zeros)"
        )
    if batch.residual is not None and not options.norm:
        raise InputError(f"{options.input!r} has a residual, which only the norm adds: add --norm")
    require_finite(options.input, batch, scenario.token_dtype(options, model), ranks=size)
    return batch


def _why_exchange_only(
    options: Namespace, model: Model, weights: Weights
) -> tuple[str | None, tuple[str, ...]]:
    """Why the experts must be left out though no flag says so, and a note about it."""
    if options.exchange_only is not None:
        return None, ()
    if model.unsupported:
        why = f"the experts are not supported: {model.unsupported}"
        return why, (f"exchange only, since {why}",)
    parameters = 3 * model.num_experts * model.hidden * model.width
    if isinstance(weights, SeededWeights) and parameters > _MOST_SEEDED_PARAMETERS:
        why = f"the experts would be {parameters / 1e9:.1f} billion random weights"
        return why, (f"exchange only, since {why}; --no-exchange-only makes them",)
    return None, ()


def _workloads(
    options: Namespace, model: Model, batch: Batch | None, size: int
) -> dict[str, Workload]:
    """By format, since a router that follows the norm sees its codes."""
    if not options.norm:
        return dict.fromkeys(options.quant, scenario.workload_of(options, model, size, batch=batch))
    found = {
        name: scenario.workload_of(options, model, size, name, batch) for name in options.quant
    }
    if options.save_placement is not None and len({w.placement for w in found.values()}) > 1:
        raise InputError(
            "--save-placement holds one placement, but after --norm each format routes in its own "
            "way and gets its own: give --quant one value"
        )
    return found


def _check(experiment: Experiment, options: Namespace) -> None:
    protocol_class(experiment.spec.protocol)  # a user's file may not load
    if not experiment.exchange_only:
        require_runnable(experiment.model, experiment.spec)
    if experiment.norm:
        Norm(experiment.spec.quant, experiment.model, experiment.weights)
    # A launcher's ranks may be on many machines, whose memory only they can see.
    if options.backend == "sim" or not ranks.launcher():
        require_memory(experiment, options.backend, options.ranks_per_node)
