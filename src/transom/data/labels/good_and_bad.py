"""Any labels as the two classes of inspection."""

import re

from transom.data.dataset import DataSet, same_name
from transom.data.discover.names import some
from transom.errors import FileError

CLASSES = ("good", "anomalous")
GOOD, ANOMALOUS = range(2)

_FLAW = r"(defect|anomal|fault|flaw|damage|crack)[a-z]*"
_GOOD_NAME = re.compile(
    rf"(good|ok|okay|normal|pass(ed)?|accept(ed)?|intact|healthy|functional|negative|free|0|(no|non|not|un) ?{_FLAW}"
    rf"|{_FLAW} ?free)( (images|parts|samples|front))?"
)
_BAD_NAME = re.compile(rf"(bad|ng|nok|ko|not (ok|good)|abnormal|fail(ed)?|reject(ed|s)?|broken|positive|{_FLAW})\b.*")


def _words(name: str) -> str:
    return re.sub(r"[\W_]+", " ", same_name(name)).strip()


def is_good(name: str) -> bool:
    return bool(_GOOD_NAME.fullmatch(_words(name)))


def is_bad(name: str) -> bool:
    return not is_good(name) and bool(_BAD_NAME.fullmatch(_words(name)))


def _good_classes(data: DataSet) -> set[int]:
    """By name alone: a class's size may mean one thing in training data, and the opposite in test data."""
    if named := {label for label, name in enumerate(data.classes) if is_good(name)}:
        return named
    others = {label for label, name in enumerate(data.classes) if not is_bad(name)}
    if len(others) > 1:
        cause = f"no class is named as the good one among {some(data.classes, 10)}. Name it `good` or `ok`"
        raise FileError(data.root, f"{cause}; if all the images are good, give each of their folders as DATA")
    return others


def _keep_verdicts(data: DataSet, anomalous: list[bool]) -> None:
    for sample, verdict in zip(data.samples(), anomalous, strict=True):
        sample.label, sample.tags, sample.objects, sample.pixels = int(verdict), (), [], ()
    data.classes, data.listed_classes, data.named_classes, data.mask_codes = list(CLASSES), True, True, {}


def from_classes(data: DataSet) -> None:
    good = _good_classes(data)
    for sample in data.samples():
        sample.subclass = data.classes[sample.label]
    _keep_verdicts(data, [sample.label not in good for sample in data.samples()])


def from_defects(data: DataSet) -> None:
    """An image is anomalous if it has a tag or an object, or any class in its mask but the first."""
    good = {label for label, name in enumerate(data.classes) if is_good(name) and data.named_classes and name != "0"}
    good |= {0} if data.mask_codes else set()
    _keep_verdicts(data, [bool(set(sample.labels()) - good) for sample in data.samples()])
