"""Making a classifier's confidence mean what it says (Guo et al., 2017), and the thresholds of its classes."""

from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from transom.tasks.parts import percent

_TEMPERATURES = np.geomspace(1 / 16, 16, 161)
_BINS = 10
RARE = 0.2  # of the images
MOST_FALSE_ALARMS = 0.15
_LEAST_THRESHOLD = 1e-30  # since 0 stands for none


def tempered(scores: np.ndarray, classes: int, temperature: float) -> np.ndarray:
    """The best k scores (n, k) as they would be with the logits divided by `temperature`.

    The classes that are not listed are taken to share the rest evenly.
    """
    others = classes - scores.shape[1]
    rest = (1 - scores.sum(1, keepdims=True)).clip(min=0) / max(1, others)
    powers, rest_power = ((each / scores[:, :1]) ** (1 / temperature) for each in (scores, rest))
    return powers / (powers.sum(1, keepdims=True) + others * rest_power)


def fit_temperature(scores: np.ndarray, right: np.ndarray, classes: int) -> float:
    """The temperature at which the best score (n, k) best foretells whether the answer is `right` (n,)."""
    # Platt's targets: a few images that are all right do not prove certainty.
    target = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def loss(temperature: float) -> float:
        confidence = tempered(scores, classes, temperature)[:, 0].clip(1e-9, 1 - 1e-9)
        return -float((target * np.log(confidence) + (1 - target) * np.log1p(-confidence)).mean())

    return float(min(_TEMPERATURES, key=loss))


def reliability(confidence: np.ndarray, right: np.ndarray) -> dict[str, list[Any]]:
    """The mean confidence and accuracy, in percent, of each tenth of the scale that holds images."""
    bins = (confidence * _BINS).astype(int).clip(max=_BINS - 1)
    groups = [bins == each for each in np.unique(bins)]
    return {
        "confidence": [100 * float(confidence[group].mean()) for group in groups],
        "accuracy": [100 * float(right[group].mean()) for group in groups],
        "images": [int(group.sum()) for group in groups],
    }


def calibration_error(bins: dict[str, list[Any]]) -> float:
    """The expected calibration error, in points."""
    return float(np.average(np.abs(np.subtract(bins["confidence"], bins["accuracy"])), weights=bins["images"]))


def by_threshold(confidence: np.ndarray, right: np.ndarray) -> dict[str, list[Any]]:
    """At each threshold, the share of images that get an answer, and the accuracy of those."""
    thresholds = [step / 100 for step in range(100)]
    answered = [confidence >= threshold for threshold in thresholds]
    return {
        "threshold": thresholds,
        "answered": [percent(each.sum(), len(each)) for each in answered],
        "accuracy": [percent(right[each].sum(), each.sum()) for each in answered],
    }


def caught_by_threshold(scores: np.ndarray, positive: np.ndarray) -> dict[str, list[Any]]:
    """At each threshold on one class's `scores` (n,), the share of its images that reach it, and of the others."""
    thresholds = [step / 100 for step in range(1, 100)]
    reached = scores >= np.array(thresholds)[:, None]
    recall, false_alarms = ((100 * reached[:, chosen].mean(1)).tolist() for chosen in (positive, ~positive))
    return {"threshold": thresholds, "recall": recall, "false_alarms": false_alarms}


def chosen_class(scores: Tensor, thresholds: Tensor) -> Tensor:
    """The index (1,) of the answer among `scores` (k,). A class with a threshold wins from it, and loses below it."""
    margins = scores - thresholds
    return torch.where((thresholds > 0) & (margins >= 0), margins + 2, margins).argmax(0, keepdim=True)


def threshold_for_recall(scores: np.ndarray, positive: np.ndarray, recall: float) -> float:
    """The threshold on one class's `scores` (n,) that is expected to catch `recall`, from 0 to 1, of its new images.

    A new image is as likely to fall in any of the gaps between those that are `positive`, or below the lowest.
    """
    own = np.sort(scores[positive])
    lowest_caught = own[np.clip(int((1 - recall) * (len(own) + 1) + 1e-9) - 1, 0, len(own) - 1)]
    below = scores[scores < lowest_caught].max(initial=0)
    return max(float(lowest_caught + below) / 2, _LEAST_THRESHOLD)


def thresholds_of_two(odds: np.ndarray, truths: np.ndarray) -> list[float]:
    """Each class's threshold, from the second's log odds (n,), or none where the likelier class may simply win.

    A model knows its few images of a rare class by heart, and scores new ones far lower. So the border goes between
    the two classes' scores on images that it has not seen.
    """
    for label, own_odds in enumerate((-odds, odds)):
        own, others = own_odds[truths == label], np.sort(own_odds[truths != label])
        if not (len(own) and (alarms := int(MOST_FALSE_ALARMS * (len(others) + 1)))):
            continue
        is_overlooked = (own > 0).mean() < 0.5 and others[-alarms] < 0
        if len(own) <= RARE * len(truths) or is_overlooked:
            gap = (own.mean() - others.mean()) * len(own) / (len(own) + 1)  # a few images may be the easy ones
            if (border := max(others.mean() + gap / 2, others[-alarms])) < 0:
                return [float(expit(border)) if each == label else 0.0 for each in range(2)]
    return []
