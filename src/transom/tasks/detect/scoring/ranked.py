"""COCO's average precision for any weights of the images. Detections are matched once, and only counted again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from transom.data.dataset import Instance
from transom.tasks.answers.objects import Objects
from transom.tasks.detect.scoring.operating_point import FALSE_ALARM, IN_CROWD
from transom.tasks.scoring.weighted import mean_of_present, ratio

LEVELS = np.linspace(0.5, 0.95, 10).tolist()  # of overlap
_RECALLS = np.linspace(0, 1, 101)


class _RankedClass(NamedTuple):
    objects: np.ndarray  # the image of each of its objects
    images: np.ndarray  # and of each of its detections, best first
    places: np.ndarray  # (matched,): those of them that match at some level. Precision peaks nowhere else
    owners: np.ndarray  # (levels, matched)

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        """From 0 to 1, for each row of `weights` (trials, images)."""
        own, objects = weights[:, self.images[self.places]], weights[:, self.objects].sum(1, keepdims=True)
        passed, total = weights[:, self.images].cumsum(1)[:, self.places], np.zeros(len(weights))
        for owners in self.owners:
            found, in_crowds = (own * (owners >= 0)).cumsum(1), (own * (owners == IN_CROWD)).cumsum(1)
            best_from_here = np.maximum.accumulate(ratio(found, passed - in_crowds)[:, ::-1], 1)[:, ::-1]
            reached = _RECALLS.searchsorted(ratio(found, objects), "right")
            total += (np.diff(reached, prepend=0) * best_from_here).sum(1)
        return total / len(self.owners) / len(_RECALLS)


class RankedDetections:
    """`owners` holds what `match` gives for each image at LEVELS."""

    def __init__(self, truths: Sequence[Sequence[Instance]], found: Sequence[Objects], owners: Sequence[np.ndarray]):
        objects = [(image, each.label) for image, own in enumerate(truths) for each in own if not each.crowd]
        object_images, object_labels = np.array(objects, int).reshape(-1, 2).T
        order = np.argsort(-np.concatenate([each.scores for each in found]), kind="stable")
        images = np.repeat(np.arange(len(found)), [len(each.scores) for each in found])[order]
        labels, matches = np.concatenate([each.labels for each in found])[order], np.hstack(owners)
        self._classes = []
        for label in np.unique(object_labels):
            own = matches[:, order[labels == label]]
            places = np.flatnonzero((own != FALSE_ALARM).any(0))
            self._classes.append(
                _RankedClass(object_images[object_labels == label], images[labels == label], places, own[:, places])
            )

    def mean_ap(self, weights: np.ndarray) -> np.ndarray:
        """From 0 to 100, for each row of `weights` (trials, images)."""
        scores, present = np.zeros((2, len(weights), len(self._classes)))
        for column, each in enumerate(self._classes):
            scores[:, column], present[:, column] = each.average_precision(weights), weights[:, each.objects].any(1)
        return mean_of_present(scores, present)
