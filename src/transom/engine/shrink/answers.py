"""Setting a student's answers beside its parent's, which needs no labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import brentq
from torchvision.ops import box_iou

from transom.models.spec import Calibration
from transom.tasks.answers.classes import Ranking, Tags
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.answers.objects import Objects
from transom.tasks.parts import Predictor

_SHARPENINGS = 0.25, 4


def _score_table(predictions: Sequence[Any], classes: int) -> np.ndarray:
    """(images, classes), of rankings or tags."""
    table = np.zeros((len(predictions), classes))
    for row, each in zip(table, predictions, strict=True):
        row[each.labels] = each.scores
    return table


def _of_objects(ours: Objects, theirs: Objects) -> float:
    """Dice's overlap, in which each object counts by its score, and as far as its best match covers it."""
    if not (len(ours.scores) and len(theirs.scores)):
        return float(len(ours.scores) == len(theirs.scores))
    overlaps = box_iou(torch.from_numpy(ours.boxes), torch.from_numpy(theirs.boxes)).numpy()
    matches = overlaps * np.equal.outer(ours.labels, theirs.labels) * np.minimum.outer(ours.scores, theirs.scores) ** 2
    return float(
        (matches.max(0).sum() + matches.max(1).sum()) / (ours.scores @ ours.scores + theirs.scores @ theirs.scores)
    )


def _of_pixels(ours: LabelMap, theirs: LabelMap) -> float:
    """The classes' mean IoU, in which each counts by the root of its area."""
    both = np.bincount(ours.ids[ours.ids == theirs.ids], minlength=256)
    either = np.bincount(ours.ids.ravel(), minlength=256) + np.bincount(theirs.ids.ravel(), minlength=256) - both
    return float(np.average(both / either.clip(min=1), weights=np.sqrt(either)))


def agreement(ours: Any, theirs: Any) -> float:
    """How alike two predictions for one image are, from 0 to 1."""
    if isinstance(ours, Objects):
        return _of_objects(ours, theirs)
    if isinstance(ours, LabelMap):
        return _of_pixels(ours, theirs)
    table = _score_table([ours, theirs], 1 + max(*ours.labels, *theirs.labels))
    return float(1 - np.ptp(table, axis=0).sum() / max(1, table.sum()))


def _matching_threshold(threshold: float, ours: np.ndarray, theirs: np.ndarray) -> float:
    """The one that as many of our scores pass."""
    count = 1 + max(len(ours), len(theirs))
    old, new = [np.append(np.pad(np.sort(scores), (count - len(scores), 0)), 1) for scores in (theirs, ours)]
    return float(np.interp(threshold, old, new)) if len(ours) and 0 < threshold < 1 else threshold


def _sharpened(scores: np.ndarray, power: float) -> np.ndarray:
    return scores**power / (scores**power).sum(1, keepdims=True)


def matching_calibration(parent: Predictor[Any], ours: Sequence[Any], theirs: Sequence[Any]) -> Calibration:
    """With it, a student is as sure as its parent and reports as much. It made `ours` with the parent's calibration."""
    calibration, fitted = parent.spec.calibration, dict[str, Any]()
    if isinstance(ours[0], Objects):
        scores = [np.concatenate([each.scores for each in side]) for side in (ours, theirs)]
        fitted["threshold"] = _matching_threshold(parent.threshold, *scores)  # type: ignore[arg-type]
    elif isinstance(ours[0], Ranking | Tags):
        own, other = (_score_table(side, len(parent.spec.classes)) for side in (ours, theirs))

        def surer_by(power: float) -> float:
            return _sharpened(own, power).max(1).mean() - _sharpened(other, 1).max(1).mean()

        if not isinstance(ours[0], Tags) and surer_by(_SHARPENINGS[0]) < 0 < surer_by(_SHARPENINGS[1]):
            power = brentq(surer_by, *_SHARPENINGS)
            own, fitted["temperature"] = _sharpened(own, power), calibration.temperature / power
        thresholds: Any = parent.threshold or calibration.class_thresholds
        fitted["class_thresholds"] = list(map(_matching_threshold, thresholds, own.T, other.T))
    return calibration.model_copy(update=fitted)
