"""Choosing the score from which a model answers."""

from collections.abc import Sequence

import numpy as np

from transom.tasks.base import percent

DEFAULT_THRESHOLD = 0.3  # of a model that has stored none
THRESHOLDS = [step / 100 for step in range(5, 100)]
_SMOOTHING, _NEARLY_BEST = 0.04, 1.0  # in threshold, and in points of F1


def rates(found: int, reported: int, objects: int) -> dict[str, float]:
    return {
        "precision": percent(found, reported) or 0.0,
        "recall": percent(found, objects) or 0.0,
        "f1": percent(2 * found, reported + objects) or 0.0,
    }


def best_threshold(f1: Sequence[float]) -> float:
    """The threshold with the best F1. Of near ties, the one whose neighbours do best holds up on new images."""
    if not max(f1):
        return DEFAULT_THRESHOLD
    weights = np.exp(-0.5 * (np.subtract.outer(THRESHOLDS, THRESHOLDS) / _SMOOTHING) ** 2)
    smoothed = weights @ f1 / weights.sum(1).max()
    return THRESHOLDS[int(np.where(np.array(f1) >= max(f1) - _NEARLY_BEST, smoothed, -1).argmax())]
