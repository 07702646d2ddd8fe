"""Cuts a text into the windows that the model predicts, each without the others' context."""

from typing import Any

import numpy as np

from moecomm import InputError

LEAST_WINDOWS = 8
# Only so much of a file is read, which is more than WikiText-2's test set.
MOST_CHARACTERS = 2_000_000


def check_sizes(tokens: int, window: int) -> None:
    if window < 2:
        raise InputError(f"--window is {window}, but a prediction takes 2 tokens: raise it")
    if tokens < LEAST_WINDOWS * window:
        raise InputError(
            f"--tokens is {tokens}, but a standard error takes {LEAST_WINDOWS} windows of "
            f"{window}: raise it to {LEAST_WINDOWS * window}, or lower --window"
        )


def cut_into_windows(tokenizer: Any, text: str, *, tokens: int, window: int) -> np.ndarray:
    """[windows, window] ids. Each window has the start token, if the tokenizer gives texts one.

    They are spread evenly over the text: neighbours share a subject, and would be a poor sample.
    """
    ids = tokenizer(text, add_special_tokens=False, verbose=False).input_ids
    if not ids:
        raise InputError("the tokenizer finds no tokens: pass a checkpoint that has its tokenizer")
    start = [first for first in tokenizer("").input_ids[:1] if first == tokenizer.bos_token_id]
    length = window - len(start)
    count = min(len(ids) // length, tokens // window)
    if count < LEAST_WINDOWS:
        raise InputError(
            f"the text has {len(ids)} tokens, but a standard error takes {LEAST_WINDOWS} windows "
            f"of {window}: pass a longer text, or lower --window"
        )
    stride = len(ids) // count
    return np.array([start + ids[n * stride : n * stride + length] for n in range(count)])
