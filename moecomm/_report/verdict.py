"""A run's verdict in words, the same for every report."""

from moecomm._run.result import RunResult
from moecomm._units import as_error, counted


def verdict_sentence(run: RunResult) -> str:
    """What follows "Verified" or "Failed": what ran, on which weights, and what was found."""
    if not run.verified:
        found = f"{run.mismatch}. What ran: {what_ran(run)}"
    elif not run.tokens:
        found = f"0 tokens went through {what_ran(run)}, so nothing was compared"
    else:
        verb = "equals" if run.tokens == 1 else "equal"
        tokens = counted(run.tokens, "token")
        found = f"{tokens} through {what_ran(run)} {verb} the reference, bit for bit"
        if not any(run.expert_load.rows):
            found += ". No token names an expert, so no row was exchanged"
    if run.exchange_only_reason:
        found += f". No expert ran, since {run.exchange_only_reason}"
    if run.gross_error is not None:
        found += (
            f". The output is far from float32 on the same routing: "
            f"its relative error is {as_error(run.gross_error)}"
        )
    return found


def what_ran(run: RunResult) -> str:
    if run.layer is None:
        return "the exchange alone (seeded weights)" if run.exchange_only else "seeded experts"
    layer = f"checkpoint layer {run.layer}"
    return f"the exchange alone ({layer})" if run.exchange_only else f"the experts of {layer}"


def error_scope(runs: list[RunResult]) -> str:
    """What the error of these runs comes from, as a sentence."""
    if all(run.quant == "none" for run in runs):
        return "Nothing is quantised, so the error is that of rounding to 16 bits."
    if runs[0].exchange_only:
        return "No expert ran, so the error is that of the wire format alone."
    return "The error is not the wire's alone: --quant also quantises the experts."
