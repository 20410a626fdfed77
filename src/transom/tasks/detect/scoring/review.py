"""What speaks against an image's boxes."""

from collections.abc import Sequence

from transom.tasks.answers.objects import Objects
from transom.tasks.detect.scoring.operating_point import FALSE_ALARM, Judged, overlaps_of

_MISS = 0.5  # models miss objects more often than labels invent them
_TOUCHING = 0.3


def _shares_inside_found_objects(judged: Judged) -> list[float]:
    """A second box on an object that is labelled and found is the model's mistake, and says nothing of the labels."""
    found = [judged.truths[owner]._replace(crowd=True) for owner in judged.owners if owner >= 0]
    same_class = judged.found.labels[:, None] == [each.label for each in found]
    return (overlaps_of(judged.found, found) * same_class).max(1, initial=0).tolist()


def strongest_doubt(judged: Judged, detections: Objects, classes: Sequence[str]) -> tuple[float, str]:
    """A doubt from 0 to 1, and its reason. `judged` holds the answers, and `detections` those at any score too."""
    doubts, confusions = [(0.0, "")], judged.confusions()
    explained = _shares_inside_found_objects(judged)
    for row in (judged.owners == FALSE_ALARM).nonzero()[0]:
        score, name = float(judged.found.scores[row]), classes[judged.found.labels[row]]
        if confusions[row] >= 0:
            label = classes[judged.truths[confusions[row]].label]
            doubts.append((score, f"an object labelled {label} looks like {name} ({score:.0%})"))
        else:
            doubts.append((score * (1 - explained[row]), f"{name} is found ({score:.0%}) where no box of it fits"))
    touching = overlaps_of(detections, judged.truths) >= _TOUCHING
    for index in judged.missed():
        seen = float(detections.scores[touching[:, index]].max(initial=0))
        doubts.append((_MISS * (1 - seen), f"nothing is found in a box labelled {classes[judged.truths[index].label]}"))
    return max(doubts)
