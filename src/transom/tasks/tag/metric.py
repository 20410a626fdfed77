"""Measures of tags. `scores` are (images, classes) from 0 to 1, and `truth` is true where an image has a tag."""

from typing import Any

import numpy as np

from transom.tasks.scoring.thresholds import THRESHOLDS, best_threshold, rates_by_threshold
from transom.tasks.scoring.weighted import ratio

DEFAULT_THRESHOLD = 0.5
_SHARED_WEIGHT = 30  # in images of a tag: one with fewer mostly takes the threshold that suits all tags


def precision_and_recall(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For one tag that some image has, at each distinct score from the highest down."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-1))  # tied images pass a threshold together
    found = truth[order].cumsum()[ends]
    return found / (ends + 1), found / found[-1]


def average_precision(precision: np.ndarray, recall: np.ndarray) -> float:
    return 100 * float(np.diff(recall, prepend=0) @ precision)


class RankedTag:
    """One tag's images in the order of their scores, so that its average precision is quick for any weights."""

    def __init__(self, scores: np.ndarray, truth: np.ndarray) -> None:
        self.order = np.argsort(-scores)
        self.labelled = self.order[truth[self.order]]
        # For each labelled image, the last place that passes its score, among all and among the labelled.
        self.ends = [np.searchsorted(-scores[each], -scores[self.labelled], "right") - 1 for each in self._rankings()]

    def _rankings(self) -> tuple[np.ndarray, np.ndarray]:
        return self.labelled, self.order

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        """From 0 to 1, for each row of `weights` (trials, images)."""
        pairs = zip(self._rankings(), self.ends, strict=True)
        found, reported = (weights[:, ranking].cumsum(1)[:, ends] for ranking, ends in pairs)
        return ratio((weights[:, self.labelled] * ratio(found, reported)).sum(1), found[:, -1])


def precision_curve(precision: np.ndarray, recall: np.ndarray) -> list[float]:
    """The best precision that reaches each of the recalls 0, 0.01, ..., 1."""
    return np.maximum.accumulate(precision[::-1])[::-1][recall.searchsorted(np.linspace(0, 1, 101))].tolist()


def count(scores: np.ndarray, truth: np.ndarray, thresholds: Any) -> np.ndarray:
    """(3, classes): how often each tag is found, is reported and is labelled."""
    reported = scores >= thresholds
    return np.stack([(reported & truth).sum(0), reported.sum(0), truth.sum(0)])


def by_threshold(scores: np.ndarray, truth: np.ndarray) -> dict[str, list[Any]]:
    """Precision, recall and F1 over all tags, if they shared one threshold."""
    return rates_by_threshold([count(scores, truth, threshold).sum(1) for threshold in THRESHOLDS])


def best_thresholds(scores: np.ndarray, truth: np.ndarray) -> list[float]:
    """Each tag's threshold with the best F1. A few images cannot place one, so the F1 over all tags has a say too."""
    found, reported, labelled = np.stack([count(scores, truth, threshold) for threshold in THRESHOLDS], 2)
    own = 200 * found / (reported + labelled).clip(min=1)
    shared = 200 * found.sum(0) / (reported + labelled).sum(0).clip(min=1)
    blended = (labelled * own + _SHARED_WEIGHT * shared) / (labelled + _SHARED_WEIGHT)
    return [best_threshold(f1) if f1.any() else DEFAULT_THRESHOLD for f1 in blended]
