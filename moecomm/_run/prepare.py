"""From a scenario to an experiment, with every check that can be made before a rank starts."""

from dataclasses import replace

from moecomm._arrays import Floats
from moecomm._errors import InputError
from moecomm._exchange.arguments import why_not_smoothable
from moecomm._layer.expert_checks import require_runnable
from moecomm._layer.norm import Norm
from moecomm._layer.smoothing import smoothing_table
from moecomm._model.layers import moe_layer
from moecomm._model.seeded import SeededWeights
from moecomm._protocols.lookup import protocol_for
from moecomm._run.experiment import Experiment
from moecomm._run.memory_guard import require_memory
from moecomm._run.settings import RunSettings
from moecomm._scenario.scenario import Scenario

_MOST_SEEDED_PARAMETERS = 1_000_000_000  # more would take a minute to make, and mean nothing


def prepare(scenario: Scenario, settings: RunSettings) -> Experiment:
    if settings.exchange_only is not None and not settings.exchange_only:
        scenario.overrule_doubt()
    supply, model, weights = scenario.token_supply, scenario.model, scenario.weights
    reason, notes = (None, ()) if settings.exchange_only is not None else _why_no_experts(scenario)
    experiment = Experiment(
        model=model,
        weights=weights,
        layer=None if isinstance(weights, SeededWeights) else moe_layer(model, scenario.layer),
        spec=scenario.spec,
        expert_quant=scenario.expert_format,
        ranks=scenario.ranks,
        ranks_per_node=scenario.ranks_per_node,
        backend=settings.backend,
        workload=replace(scenario.workload, notes=notes + scenario.workload.notes),
        supply=supply,
        exchange_only=bool(settings.exchange_only or reason),
        exchange_only_reason=reason,
        rounds=settings.rounds,
        micro_batches=scenario.micro_batches,
        smooth=None,
    )
    protocol_for(experiment.spec)  # a user's file may not load, or not serve this spec
    if not experiment.exchange_only:
        require_runnable(model, experiment.expert_quant)
        if scenario.unserved:
            raise InputError(f"{scenario.unserved}: run the exchange only, or use counter")
    if experiment.norm:
        Norm(scenario.quant, model, weights, experiment.norm)  # which checks its options
    if not settings.joins_a_launcher:  # whose ranks may be on machines that we cannot see
        require_memory(experiment)
    return replace(experiment, smooth=_smoothing(experiment)) if settings.smooth else experiment


def _smoothing(experiment: Experiment) -> Floats:
    if why := why_not_smoothable(experiment.spec):
        raise InputError(why)
    if experiment.exchange_only:
        why = experiment.exchange_only_reason or "--exchange-only was given"
        raise InputError(
            f"--smooth is folded into the experts' weights, but no expert runs, since {why}: "
            "run the experts, or leave --smooth out"
        )
    tokens = (batch.hidden_states for _, batch in experiment.supply.in_parts(experiment.tokens))
    return smoothing_table(experiment.model, experiment.weights, tokens)


def _why_no_experts(scenario: Scenario) -> tuple[str | None, tuple[str, ...]]:
    """Why the experts must be left out though no flag says so, and notes about it."""
    model = scenario.model
    if model.unsupported:
        why = f"the experts are not supported: {model.unsupported}"
        notes = [f"exchange only, since {why}"]
        if model.only_doubted:
            notes.append("--no-exchange-only runs the checkpoint's experts anyway")
        return why, tuple(notes)
    if scenario.unserved:
        return scenario.unserved, (f"exchange only, since {scenario.unserved}",)
    parameters = 3 * model.num_experts * model.hidden * model.width
    if isinstance(scenario.weights, SeededWeights) and parameters > _MOST_SEEDED_PARAMETERS:
        why = f"the experts would be {parameters / 1e9:.1f} billion random weights"
        return why, (f"exchange only, since {why}", "--no-exchange-only makes the experts")
    return None, ()
