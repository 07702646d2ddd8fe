"""How far a changed model's predictions lie from the unchanged model's, and how sure that is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Three, not two, because a standard error from a few windows is itself uncertain.
TELLING_ERRORS = 3


class Scores(NamedTuple):
    """Means over the predictions of one window. The loss and the divergence are in nats."""

    loss: float
    kl: float
    top1_agreement: float


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float

    @property
    def differs_from_zero(self) -> bool:
        return abs(self.value) > TELLING_ERRORS * self.standard_error


@dataclass(frozen=True)
class Quality:
    """A changed model over all windows. `perplexity_change` is a share of the unchanged one's."""

    perplexity: float
    perplexity_change: Estimate
    kl: Estimate
    top1_agreement: Estimate


def _log_probabilities(logits: np.ndarray) -> np.ndarray:
    """In float64, since the smallest divergences are near float32's rounding."""
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def score(changed: np.ndarray, unchanged: np.ndarray, targets: np.ndarray) -> Scores:
    """Takes two models' logits, [predictions, vocabulary], and the true tokens."""
    changed, unchanged = _log_probabilities(changed), _log_probabilities(unchanged)
    return Scores(
        loss=float(-changed[np.arange(len(targets)), targets].mean()),
        kl=float((np.exp(unchanged) * (unchanged - changed)).sum(axis=1).mean()),
        top1_agreement=float((changed.argmax(axis=1) == unchanged.argmax(axis=1)).mean()),
    )


def mean_of(windows: np.ndarray) -> Estimate:
    """Windows are the samples: the tokens within one share a context, and are not independent."""
    return Estimate(float(windows.mean()), float(windows.std(ddof=1) / np.sqrt(len(windows))))


def perplexity(windows: list[Scores]) -> float:
    return float(np.exp(np.mean([window.loss for window in windows])))


def summarize(changed: list[Scores], unchanged: list[Scores]) -> Quality:
    _, kl, agreement = np.transpose(changed)
    # Taken window by window, the difference is free of how hard each window's text is.
    extra_loss = mean_of(
        np.array([a.loss - b.loss for a, b in zip(changed, unchanged, strict=True)])
    )
    ratio = float(np.exp(extra_loss.value))
    return Quality(
        perplexity=perplexity(changed),
        perplexity_change=Estimate(ratio - 1, ratio * extra_loss.standard_error),
        kl=mean_of(kl),
        top1_agreement=mean_of(agreement),
    )


def kl_differs(first: list[Scores], second: list[Scores]) -> bool:
    gaps = np.array([a.kl - b.kl for a, b in zip(first, second, strict=True)])
    return mean_of(gaps).differs_from_zero
