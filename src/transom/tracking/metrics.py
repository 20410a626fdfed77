"""HOTA, IDF1 and MOTA, as TrackEval computes them for MOTChallenge."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from trackers import eval as library

from transom.data.dataset import Instance

_MATCHING_OVERLAP = 0.5
_EPSILON = np.finfo(float).eps


def _overlaps(truth: Sequence[Instance], found: Sequence[Instance]) -> np.ndarray:
    true_boxes, found_boxes = (np.array([each.box for each in side], float).reshape(-1, 4) for side in (truth, found))
    return library.box_iou(true_boxes, found_boxes, box_format="xyxy")


def _not_on_distractors(truth: Sequence[Instance], found: Sequence[Instance]) -> Sequence[Instance]:
    """A detection that matches an object which is marked to be ignored is neither right nor wrong."""
    if not any(each.crowd for each in truth):
        return found
    overlaps = _overlaps(truth, found)
    overlaps[overlaps < _MATCHING_OVERLAP - _EPSILON] = 0
    pairs = zip(*linear_sum_assignment(overlaps, maximize=True), strict=True)
    excused = {column for row, column in pairs if overlaps[row, column] and truth[row].crowd}
    return [each for column, each in enumerate(found) if column not in excused]


def _summary(hota: dict[str, Any], identity: dict[str, Any], clear: dict[str, Any]) -> dict[str, Any]:
    shares = {"hota": hota["HOTA"], "idf1": identity["IDF1"], "mota": clear["MOTA"]}
    return {name: 100 * float(share) for name, share in shares.items()} | {"id_switches": int(clear["IDSW"])}


def score_tracks(
    frames: Iterable[tuple[Sequence[Instance], Sequence[Instance]]], classes: Sequence[str]
) -> dict[str, Any]:
    """From each frame's true and found objects. Each class is matched apart, and the totals pool their boxes."""
    columns: dict[int, tuple[list[np.ndarray], ...]] = defaultdict(lambda: ([], [], []))
    for truth, found in frames:
        targets, found = [each for each in truth if not each.crowd], _not_on_distractors(truth, found)
        # A frame with nothing of a class changes none of that class's figures.
        for label in {each.label for each in (*targets, *found)}:
            own, answers = ([each for each in side if each.label == label] for side in (targets, found))
            true_ids, found_ids, overlaps = columns[label]
            true_ids.append(np.array([each.id for each in own], int))
            found_ids.append(np.array([each.id for each in answers], int))
            overlaps.append(_overlaps(own, answers))
    computers = library.compute_hota_metrics, library.compute_identity_metrics, library.compute_clear_metrics
    poolers = library.aggregate_hota_metrics, library.aggregate_identity_metrics, library.aggregate_clear_metrics
    by_class = {label: [compute(*columns[label]) for compute in computers] for label in sorted(columns)}
    pooled = (pool([each[index] for each in by_class.values()]) for index, pool in enumerate(poolers))
    return _summary(*pooled) | {"per_class": {classes[label]: _summary(*each) for label, each in by_class.items()}}
