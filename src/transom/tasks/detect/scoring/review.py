"""What speaks against an image's boxes and their masks."""

from collections.abc import Sequence

from transom.data.dataset import Sample
from transom.tasks.answers.objects import Objects
from transom.tasks.detect.scoring.operating_point import FALSE_ALARM, MATCH, Judged, mask_overlaps, overlaps_of
from transom.tasks.parts import Doubt

_MISS = 0.5  # models miss objects more often than labels invent them
_TOUCHING = 0.3
_INSIDE = 0.9


def _shares_inside_found_objects(judged: Judged) -> list[float]:
    """A second box on an object that is labelled and found is the model's mistake, and says nothing of the labels."""
    found = [judged.truths[owner]._replace(crowd=True) for owner in judged.owners if owner >= 0]
    same_class = judged.found.labels[:, None] == [each.label for each in found]
    return (overlaps_of(judged.found, found) * same_class).max(1, initial=0).tolist()


def box_doubts(sample: Sample, judged: Judged, detections: Objects, classes: Sequence[str]) -> list[Doubt]:
    """`judged` holds the answers, and `detections` those at any score too."""
    doubts, confusions = [], judged.confusions()
    explained = _shares_inside_found_objects(judged)
    for row in (judged.owners == FALSE_ALARM).nonzero()[0]:
        score, name = float(judged.found.scores[row]), classes[judged.found.labels[row]]
        if confusions[row] >= 0:
            truth = judged.truths[confusions[row]]
            reason = f"an object labelled {classes[truth.label]} looks like {name} ({score:.0%})"
            doubts.append(Doubt(score, reason, truth.label, sample.entry_of(truth)))
        elif explained[row] < _INSIDE:
            corners = ", ".join(f"{side:.0f}" for side in judged.found.boxes[row])
            reason = f"{name} is found ({score:.0%}) at [{corners}], where no box of it fits"
            doubts.append(Doubt(score * (1 - explained[row]), reason))
    touching = overlaps_of(detections, judged.truths) >= _TOUCHING
    for index in sorted(set(judged.missed()) - set(confusions.tolist())):
        truth, seen = judged.truths[index], float(detections.scores[touching[:, index]].max(initial=0))
        reason = f"nothing is found in a box labelled {classes[truth.label]}"
        doubts.append(Doubt(_MISS * (1 - seen), reason, truth.label, sample.entry_of(truth)))
    return doubts


def mask_doubts(sample: Sample, judged: Judged, classes: Sequence[str]) -> list[Doubt]:
    """One for each object that is found in its box, but with quite another mask."""
    doubts, overlaps = [], mask_overlaps(judged.found, judged.truths, sample.shape)
    for row in (judged.owners >= 0).nonzero()[0]:
        truth, overlap = judged.truths[judged.owners[row]], float(overlaps[row, judged.owners[row]])
        if truth.outline and overlap < MATCH:
            reason = f"the box of {classes[truth.label]} fits, but its mask overlaps the model's by only {overlap:.0%}"
            doubts.append(Doubt(float(judged.found.scores[row]) * (1 - overlap), reason, place=sample.entry_of(truth)))
    return doubts
