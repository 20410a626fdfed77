"""Scores in which each image has a weight. `weights` is (trials, images), and each function gives a score for each."""

from collections.abc import Sequence

import numpy as np


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """0 where there is no whole."""
    return part / np.where(whole > 0, whole, 1)


def mean_of_present(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """(trials, classes) from 0 to 1 -> (trials,) from 0 to 100, over the classes that each trial has."""
    return 100 * ratio((scores * present).sum(1), present.sum(1))


def mean_ratio(weights: np.ndarray, parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """The mean over classes of part over whole. Both are (images, classes), and may be sparse."""
    totals = weights @ wholes
    return mean_of_present(ratio(weights @ parts, totals), totals > 0)


def auroc(weights: np.ndarray, scores: Sequence[float] | np.ndarray, positive: np.ndarray) -> np.ndarray:
    """How often a `positive` image (images,) scores above another, in percent. A tie counts half."""
    _, places = np.unique(scores, return_inverse=True)
    results = []
    for row in weights:
        ones, others = np.bincount(places, row * positive), np.bincount(places, row * ~positive)
        pairs = ones.sum() * others.sum()
        results.append(100 * ones @ (others.cumsum() - others / 2) / pairs if pairs else 50.0)
    return np.array(results)
