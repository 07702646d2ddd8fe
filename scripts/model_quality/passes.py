"""Runs the model on the windows: unchanged, and then with each pair of formats."""

from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from moecomm import InputError
from scripts.model_quality.measures import Scores, score
from scripts.model_quality.wiring import Formats, wired

# Enough rows for each expert's matmuls to run well, and few enough to keep the logits small.
_TOKENS_A_PASS = 512


def measure(
    language_model: Any, windows: np.ndarray, pairs: list[Formats]
) -> tuple[list[Scores], dict[Formats, list[Scores]]]:
    """Each window's scores: of the unchanged model, and of each pair."""
    unchanged: list[Scores] = []
    changed: dict[Formats, list[Scores]] = {formats: [] for formats in pairs}
    step, console = max(_TOKENS_A_PASS // windows.shape[1], 1), Console(stderr=True)
    starts = range(0, len(windows), step)
    for start in track(starts, "measuring", console=console, disable=not console.is_terminal):
        batch = windows[start : start + step]
        expected = _logits(language_model, batch, "the unchanged model")
        unchanged += map(score, expected, expected, batch[:, 1:])
        for formats in pairs:
            with wired(language_model, formats):
                predicted = _logits(language_model, batch, f"the model with {formats}")
            changed[formats] += map(score, predicted, expected, batch[:, 1:])
    return unchanged, changed


def _logits(language_model: Any, windows: np.ndarray, what: str) -> np.ndarray:
    """[windows, window - 1, vocabulary], which predict each token but the first."""
    import torch

    output = language_model(input_ids=torch.from_numpy(windows), use_cache=False)
    logits = output.logits[:, :-1].numpy()
    if not np.isfinite(logits).all():
        raise InputError(f"{what} gives NaN or inf, which has no score: check the weights")
    return logits
