"""Which answers are right. A match needs an overlap of 0.5."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval.core import mask as coco_mask

from transom.data.dataset import Instance
from transom.data.labels.objects import Shape, outline_of, to_rle
from transom.tasks.answers.objects import Objects
from transom.tasks.scoring.thresholds import THRESHOLDS, rates_by_threshold

MATCH = 0.5

FALSE_ALARM, IN_CROWD = -1, -2


def _as_coco(corners: Any) -> np.ndarray:
    boxes = np.array(corners, np.float64).reshape(-1, 4)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def _overlaps(found: Any, labelled: Any, truths: Sequence[Instance]) -> np.ndarray:
    crowds = [int(each.crowd) for each in truths]
    return np.reshape(coco_mask.iou(found, labelled, crowds), (len(found), len(truths)))


def overlaps_of(found: Objects, truths: Sequence[Instance]) -> np.ndarray:
    """(detections, truths). With a crowd, it is the share of the detection that lies inside."""
    return _overlaps(_as_coco(found.boxes), _as_coco([each.box for each in truths]), truths)


def mask_overlaps(found: Objects, truths: Sequence[Instance], shape: Shape) -> np.ndarray:
    """`overlaps_of`, by masks."""
    return _overlaps(found.masks or [], [to_rle(outline_of(each), shape) for each in truths], truths)


def _assign(overlaps: np.ndarray, scores: np.ndarray, free: np.ndarray, least: float) -> np.ndarray:
    """Each detection's truth, or FALSE_ALARM. The best detections choose first, as in COCO, among the `free` truths."""
    rows, columns = np.nonzero((overlaps >= least) & free)
    order = np.lexsort((-columns, -overlaps[rows, columns], rows, -scores[rows]))
    chosen, taken = dict[int, int](), set[int]()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in chosen and column not in taken:
            chosen[row] = column
            taken.add(column)
    owners = np.full(len(scores), FALSE_ALARM)
    owners[list(chosen)] = list(chosen.values())
    return owners


def match(found: Objects, truths: Sequence[Instance], overlaps: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """(levels, detections): at each least overlap, the index of each one's object, FALSE_ALARM or IN_CROWD."""
    crowd = np.array([each.crowd for each in truths], bool)
    overlaps = overlaps * (found.labels[:, None] == [each.label for each in truths])
    owners = np.stack([_assign(overlaps, found.scores, ~crowd, least) for least in levels])
    owners[(owners == FALSE_ALARM) & (overlaps[:, crowd].max(1, initial=0) >= np.array(levels)[:, None])] = IN_CROWD
    return owners


class Judged(NamedTuple):
    """One image's detections beside its objects."""

    found: Objects
    truths: Sequence[Instance]
    owners: np.ndarray  # (detections,): the index of each one's object, FALSE_ALARM or IN_CROWD

    @classmethod
    def of(cls, found: Objects, truths: Sequence[Instance]) -> "Judged":
        return cls(found, truths, match(found, truths, overlaps_of(found, truths), [MATCH])[0])

    def from_score(self, threshold: float) -> "Judged":
        """Weaker detections choose later, so leaving them out changes no other's match."""
        kept = self.found.scores >= threshold
        return Judged(self.found.select(kept), self.truths, self.owners[kept])

    def missed(self) -> list[int]:
        taken = set(self.owners.tolist())
        return [index for index, each in enumerate(self.truths) if not each.crowd and index not in taken]

    def counts(self) -> dict[str, int]:
        found, false_alarms = int((self.owners >= 0).sum()), int((self.owners == FALSE_ALARM).sum())
        return {"found": found, "missed": len(self.missed()), "false_alarms": false_alarms}

    def confusions(self) -> np.ndarray:
        """`owners`, but a false alarm on a missed object of another class has that object."""
        missed, is_false = self.missed(), self.owners == FALSE_ALARM
        if not (missed and is_false.any()):
            return self.owners
        free = np.zeros(len(self.truths), bool)
        free[missed] = True
        overlaps = overlaps_of(self.found, self.truths) * is_false[:, None]
        return np.where(is_false, _assign(overlaps, self.found.scores, free, MATCH), self.owners)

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
    kept = (owners[scores >= threshold] for threshold in THRESHOLDS)
    return rates_by_threshold([((each >= 0).sum(), (each != IN_CROWD).sum(), objects) for each in kept])
