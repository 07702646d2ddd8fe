"""A run's verdict in words, the same for every report."""

from collections.abc import Sequence

from moecomm._report.words import quantised
from moecomm._run.result import RunResult
from moecomm._transport.formats import gross_error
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
    if is_far_from_input(run):
        found += (
            f". The output is far from the one in the input file: "
            f"its relative error is {as_error(run.relative_error.input_file)}"
        )
        if not _is_gross(run, run.relative_error.float32):
            found += ", so check that the file is of this --model and --layer"
    return found


def notes_beside_verdicts(runs: Sequence[RunResult]) -> list[str]:
    """Each note once, without those that a verdict has told."""
    reasons = [run.exchange_only_reason for run in runs]
    notes = dict.fromkeys(note for run in runs for note in run.notes)
    return [note for note in notes if not note.endswith(tuple(filter(None, reasons)))]


def is_far_from_input(run: RunResult) -> bool:
    return "input_file" in run.relative_error and _is_gross(run, run.relative_error.input_file)


def _is_gross(run: RunResult, error: float | None) -> bool:
    return error is None or error > gross_error(run.quant, run.expert_quant, run.combine_quant)


def what_ran(run: RunResult) -> str:
    if run.layer is None:
        return "the exchange alone (seeded weights)" if run.exchange_only else "seeded experts"
    layer = f"checkpoint layer {run.layer}"
    return f"the exchange alone ({layer})" if run.exchange_only else f"the experts of {layer}"


def error_scope(runs: list[RunResult]) -> str:
    """What these runs' error against float32 comes from, as a sentence."""
    if not any(map(quantised, runs)):
        return "Nothing is quantised, so the error against float32 is that of rounding to 16 bits."
    if runs[0].exchange_only:
        return "No expert ran, so the error is that of the wire format alone."
    mixed = [run for run in runs if "experts" in quantised(run)]
    if not mixed:
        return "The experts are not quantised, so the error is the wire's alone."
    lead = "The error" if len(mixed) == len(runs) else "Where the experts are quantised, the error"
    return f"{lead} is not the wire's alone: for that, use --expert-quant none."
