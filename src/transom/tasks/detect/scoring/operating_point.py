"""Which answers are right. A match needs an overlap of 0.5."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval.core import mask as coco_mask

from transom.data.dataset import Instance
from transom.tasks.answers.objects import Objects
from transom.tasks.detect.scoring.metric import xywh
from transom.tasks.scoring.thresholds import THRESHOLDS, rates

_MATCH = 0.5

FALSE_ALARM, IN_CROWD = -1, -2


def overlaps_of(found: Objects, truths: Sequence[Instance]) -> np.ndarray:
    """(detections, truths). With a crowd, it is the share of the detection that lies inside."""
    boxes, crowds = [xywh(each.box) for each in truths], [int(each.crowd) for each in truths]
    return np.reshape(coco_mask.iou(list(map(xywh, found.boxes)), boxes, crowds), (len(found.boxes), len(truths)))


def _assign(overlaps: np.ndarray, scores: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Each detection's truth, or FALSE_ALARM. The best detections choose first, as in COCO, among the `free` truths."""
    owners, overlaps = np.full(len(scores), FALSE_ALARM), overlaps * free
    for row in np.argsort(-scores, kind="stable") if free.any() else ():
        if overlaps[row].max() >= _MATCH:
            owners[row] = overlaps[row].argmax()
            overlaps[:, owners[row]] = 0
    return owners


class Judged(NamedTuple):
    """One image's detections beside its objects."""

    found: Objects
    truths: Sequence[Instance]
    owners: np.ndarray  # (detections,): the index of each one's object, FALSE_ALARM or IN_CROWD

    @classmethod
    def of(cls, found: Objects, truths: Sequence[Instance]) -> "Judged":
        crowd, labels = np.array([each.crowd for each in truths], bool), [each.label for each in truths]
        overlaps = overlaps_of(found, truths) * (found.labels[:, None] == labels)
        owners = _assign(overlaps, found.scores, ~crowd)
        owners[(owners == FALSE_ALARM) & (overlaps[:, crowd] >= _MATCH).any(1)] = IN_CROWD
        return cls(found, truths, owners)

    def missed(self) -> list[int]:
        taken = set(self.owners.tolist())
        return [index for index, each in enumerate(self.truths) if not each.crowd and index not in taken]

    def counts(self) -> dict[str, int]:
        found, false_alarms = int((self.owners >= 0).sum()), int((self.owners == FALSE_ALARM).sum())
        return {"found": found, "missed": len(self.missed()), "false_alarms": false_alarms}

    def confusions(self) -> np.ndarray:
        """`owners`, but a false alarm on a missed object of another class has that object."""
        free = np.isin(np.arange(len(self.truths)), self.missed())
        overlaps = overlaps_of(self.found, self.truths) * (self.owners == FALSE_ALARM)[:, None]
        return np.where(self.owners == FALSE_ALARM, _assign(overlaps, self.found.scores, free), self.owners)

    def pairs(self, nothing: int) -> Counter[tuple[int, int]]:
        """Counts by (truth, prediction), with the class `nothing` for what was missed and for false alarms."""
        owners = self.confusions().tolist()
        pairs = Counter((self.truths[index].label, nothing) for index in set(self.missed()) - set(owners))
        for owner, label in zip(owners, self.found.labels.tolist(), strict=True):
            if owner != IN_CROWD:
                pairs[nothing if owner == FALSE_ALARM else self.truths[owner].label, label] += 1
        return pairs

    def with_verdicts(self) -> Objects:
        """The detections and the missed objects, to be drawn."""
        verdicts = ["false alarm" if owner == FALSE_ALARM else "found" for owner in self.owners]
        found = [each._replace(verdict=verdict) for each, verdict in zip(self.found.instances, verdicts, strict=True)]
        return Objects(found + [self.truths[index]._replace(verdict="missed") for index in self.missed()])


def by_threshold(images: Sequence[Judged]) -> dict[str, list[Any]]:
    """Precision, recall and F1 over all classes, at each of THRESHOLDS."""
    scores, owners = np.concatenate([each.found.scores for each in images]), np.concatenate([e.owners for e in images])
    objects = sum(not truth.crowd for each in images for truth in each.truths)
    rows = []
    for threshold in THRESHOLDS:
        kept = owners[scores >= threshold]
        rows.append(rates(int((kept >= 0).sum()), int((kept != IN_CROWD).sum()), objects))
    return {"threshold": THRESHOLDS} | {key: [row[key] for row in rows] for key in rows[0]}
