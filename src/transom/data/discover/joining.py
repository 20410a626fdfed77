"""Readings of one folder that label different images are one data set."""

from collections.abc import Collection, Sequence

from transom.data.dataset import DataSet, Sample, same_name
from transom.data.discover.claims import CLASSES, Claim
from transom.data.discover.names import words
from transom.data.discover.survey import Survey
from transom.data.formats.classes import class_folders
from transom.data.labels.combine import combine
from transom.data.labels.origin import was_corrected
from transom.data.listing import folder_of, name_of, stem_of, suffix_of, text_name
from transom.errors import InputError


def labelled_images(data: DataSet) -> dict[str, Sample]:
    """Not those that YOLO takes for empty only because they have no label file."""
    return {sample.file: sample for sample in data.samples() if sample.label_file or sample.mask or sample.labels()}


def _outline(data: DataSet) -> object:
    """What two exports of the same labels have in common."""
    samples = list(data.samples())
    if data.kind == "boxes":
        return {sample.file: len(sample.objects) for sample in samples if sample.objects}
    names = ({data.classes[label] for label in (s.label, *s.tags) if label >= 0} or s.mask for s in samples)
    return dict(zip((sample.file for sample in samples), names, strict=True))


def _share_a_class(first: DataSet, second: DataSet) -> bool:
    return not set(map(same_name, first.classes)).isdisjoint(map(same_name, second.classes))


def _take_folders_split(survey: Survey, part: DataSet) -> None:
    """Labels that name no split, for images that all lie in `test/`, must not join the training images."""
    if part.splits.keys() == {"train"}:
        split, *others = {survey.split_of(sample.file) for sample in part.samples()} or {None}
        if split and not others:
            part.splits = {split: part.splits["train"]}
            part.category_ids = {split: part.category_ids.get("train", {})}


def joined(survey: Survey, parts: Sequence[DataSet], alike: bool = False) -> DataSet | None:
    """`None` where they are not of one kind. A table or a folder's name may say anything of an image.

    So such labels must share a class with the others, unless they are known to be `alike`.
    """
    if len(parts) == 1:
        return parts[0]
    of_whole_images = [part for part in parts if part.kind in CLASSES]
    if 0 < len(of_whole_images) < len(parts) and survey.wanted != "tags":
        return None
    for part in () if alike else of_whole_images:
        if not any(_share_a_class(part, other) for other in parts if other is not part):
            return None
    for part in parts:
        _take_folders_split(survey, part)
    try:
        return combine(parts, survey.wanted)
    except InputError:
        return None


def _file_kind(claim: Claim) -> tuple[str, tuple[str, ...]]:
    """Equal for `GT-00001.csv` and `GT-00002.csv`."""
    file = next(iter(claim.labels), "")
    return suffix_of(file), words(stem_of(file))


def read_together(survey: Survey, claims: Sequence[Claim]) -> tuple[list[Claim], DataSet] | None:
    """The claims that were needed, and their data. `None` where two label one image, unless one repeats the other."""
    if len(claims) == 1:
        return [claims[0]], claims[0].read()
    if any(claim.alone or claim.refusal for claim in claims):
        return None
    try:
        readings = {claim: claim.read() for claim in claims}
    except InputError:
        return None
    corrected = {claim: was_corrected(data) for claim, data in readings.items()}
    parts, taken = dict[Claim, DataSet](), set[str]()
    # Of pre-labels in several formats, the untouched ones give way to those that a person has worked on.
    for claim in sorted(claims, key=lambda claim: corrected[claim] is False):
        data = readings[claim]
        if taken.isdisjoint(own := labelled_images(data)):
            parts[claim] = data
            taken.update(own)
        elif corrected[claim] is False and own.keys() <= {s.file for part in parts.values() for s in part.samples()}:
            continue
        elif any(corrected.values()) or not any(
            (each.kind, _outline(each)) == (data.kind, _outline(data))
            for other, each in parts.items()
            if (other.format, _file_kind(other)[0]) != (claim.format, _file_kind(claim)[0])
        ):
            return None
    whole = joined(survey, list(parts.values()), alike=len(set(map(_file_kind, parts))) == 1)
    return (list(parts), whole) if whole else None


def class_folders_beside(
    survey: Survey, data: DataSet, label_files: Collection[str], claimed: set[str]
) -> Claim | None:
    """Class folders among the images that `data` says nothing of."""
    read = {file for sample in data.samples() for file in (sample.file, sample.mask) if file}
    if not (rest := [file for file in survey.images if file not in read and file not in claimed]):
        return None
    if survey.given_labels:  # then only those that were each named
        rest = [file for file in rest if folder_of(file) in survey.given_labels]
    # A table that leaves out some of a folder's images means to. A label file beside one image speaks only for that.
    each_its_own = len(label_files) >= len(read)
    classes = set(map(same_name, data.classes)) if each_its_own else set()
    touched = {folder for folder in set(map(folder_of, read)) if same_name(text_name(name_of(folder))) not in classes}
    claim = class_folders.claim_on(survey, [file for file in rest if folder_of(file) not in touched])
    return claim if claim and not claim.refusal else None
