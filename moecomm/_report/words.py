"""What a run and a plan have in common, in words that are the same for every report."""

from moecomm._model.model import Model
from moecomm._scenario.figures import Result
from moecomm._units import counted


def experts_in_words(model: Model) -> str:
    unsent = (model.zero_experts, "zero expert"), (model.copy_experts, "copy expert")
    return ", ".join([f"{model.num_experts} experts", *(counted(*e) for e in unsent if e[0])])


def quantised(result: Result) -> dict[str, str]:
    """The format of each step that is quantised."""
    return {step: name for step, name in _formats(result).items() if name != "none"}


def quantised_steps(result: Result) -> str:
    """For a cell of a table."""
    return ", ".join(quantised(result)) or "nothing"


def step_formats(result: Result) -> str:
    """Such as "dispatch int8, experts none, combine none"."""
    return ", ".join(f"{step} {name}" for step, name in _formats(result).items())


def _formats(result: Result) -> dict[str, str]:
    experts = {"experts": result.expert_quant} if result.expert_quant else {}
    return {"dispatch": result.quant, **experts, "combine": result.combine_quant}


def arrangement(result: Result) -> list[str]:
    """How the work is laid out, where that is not the default."""
    facts = []
    if result.shared_ranks:
        facts.append(counted(result.shared_ranks, "shared rank"))
    if result.micro_batches > 1:
        facts.append(f"{result.micro_batches} micro-batches")
    return facts
