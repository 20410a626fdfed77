"""The scale of the scores, and the threshold on it."""

from typing import TypeVar

import numpy as np
from scipy.special import bdtrc, stdtrit
from torch import Tensor

Values = TypeVar("Values", float, np.ndarray, Tensor)

OWN_THRESHOLD = 0.5  # the score of the distance that the training images set as the limit
_POWER = 3
_LEAST_SPREAD = 0.05  # of log distances: images that are nearly alike do not show how good ones vary
_FEW_BAD = 3
_BY_CHANCE = 0.1


def as_score(distance: Values) -> Values:
    """From 0 to 1, for a distance in units of the limit."""
    return 1 - 1 / (1 + distance**_POWER)


def as_distance(score: Values) -> Values:
    return (score / (1 - score + 1e-9)) ** (1 / _POWER)


def limit_for(good: np.ndarray, false_alarms: float) -> float:
    """The distance that the share `false_alarms` of new good images is expected to pass, from those of `good` (n,).

    A new image is as likely to fall in any gap between these. Where they are too few to have a gap that rare, their
    logarithms are taken to be normal.
    """
    logs = np.log(np.sort(good).clip(min=1e-9))
    if above := int(false_alarms * (len(logs) + 1) + 1e-9):
        return float(np.exp(max(logs[-above] + 1e-3, np.median(logs) + _LEAST_SPREAD * (false_alarms < 0.5))))
    spread = max(logs.std(ddof=len(logs) > 1), _LEAST_SPREAD) * np.sqrt(1 + 1 / len(logs))
    return float(np.exp(max(logs[-1] + 1e-3, logs.mean() + spread * stdtrit(max(1, len(logs) - 1), 1 - false_alarms))))


def raised_towards(limit: float, good: np.ndarray, bad: np.ndarray) -> float:
    """Where the `bad` images that pass `limit` all pass it by far, a higher one catches as many with fewer alarms.

    It goes at most halfway to them, and no further than the `good` ones need: the next defect may be fainter.
    """
    caught = bad[bad >= limit]
    if len(caught) < _FEW_BAD:
        return limit
    return max(limit, min(float(np.sqrt(limit * caught.min())), limit_for(good, 0.2 / (len(good) + 1))))


def checked(good: np.ndarray, bad: np.ndarray, false_alarms: float) -> float:
    """The limit, in units of the training images' own, after the distances of images that training did not see.

    Training images that resemble each other, such as a video's frames, set it too low. Only a count of alarms that
    chance hardly explains moves it, since these images are fewer.
    """
    alarms = int((good >= 1).sum())
    too_many = alarms and bdtrc(alarms - 1, len(good), false_alarms) < _BY_CHANCE
    limit = max(1.0, limit_for(good, false_alarms)) if too_many else 1.0
    return raised_towards(limit, good, bad) if len(good) else limit
