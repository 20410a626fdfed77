"""Setting a student's answers beside its parent's, which needs no labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchvision.ops import box_iou

from transom.models.spec import Calibration
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.answers.objects import Objects
from transom.tasks.parts import Predictor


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


def has_thresholds(predictor: Predictor[Any]) -> bool:
    return predictor.threshold is not None or any(predictor.spec.calibration.class_thresholds)


def matching_calibration(parent: Predictor[Any], ours: Sequence[Any], theirs: Sequence[Any]) -> Calibration:
    """With it, a student reports as much as its parent.

    The temperature stays. The student has learnt the scale of the parent's logits, and to be as sure as the parent is
    of its own training images would be too sure.
    """
    calibration = parent.spec.calibration
    thresholds: Any = calibration.class_thresholds or parent.threshold
    if isinstance(ours[0], Objects):
        scores = [np.concatenate([each.scores for each in side]) for side in (ours, theirs)]
        return calibration.model_copy(update={"threshold": _matching_threshold(thresholds, *scores)})
    own, other = (_score_table(side, len(parent.spec.classes)).T for side in (ours, theirs))
    return calibration.model_copy(update={"class_thresholds": list(map(_matching_threshold, thresholds, own, other))})
