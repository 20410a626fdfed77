"""What a data set's owner should know, though it does not stop training."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.claims import Claim, pattern_of
from transom.data.discover.names import some
from transom.data.discover.survey import Survey, grouped, is_image
from transom.data.labels.tables import find_tables
from transom.data.listing import folder_of, suffix_of
from transom.data.splits.copies import Likeness, group_copies

_TABLES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods", ".mat")


def _where(survey: Survey, files: Collection[str]) -> str:
    if len(files) <= 4:
        return some(map(survey.relative, files))
    return some(
        pattern_of(survey, found) for found in grouped(files, lambda f: suffix_of(f) * survey.is_file(f)).values()
    )


def _unused(survey: Survey, used: set[str], suspects: set[str]) -> list[str]:
    """Each as the outermost folder in which nothing was read, or else as the file itself."""
    left = [file for file in survey.seen() if file not in used]
    lists = survey.once(find_tables) if left else {}
    left = [file for file in left if is_image(file) or file in suspects or file in lists or suffix_of(file) in _TABLES]
    busy = {survey.root}
    for folder in set(map(folder_of, used)) if left else ():
        while survey.holds(folder) and folder not in busy:
            busy.add(folder)
            folder = folder_of(folder)

    def outermost(path: str) -> str:
        while survey.holds(path) and folder_of(path) not in busy:
            path = folder_of(path)
        return path

    return list(dict.fromkeys(map(outermost, left)))


def record_reading(survey: Survey, claim: Claim, data: DataSet, suspects: set[str]) -> None:
    """Fill in what was read and what was not, and say which images lie outside DATA."""
    images = [sample.file for sample in data.samples() if sample.span is None]
    masks = [sample.mask for sample in data.samples() if sample.mask]
    unread = set(data.unread)
    labels = masks or [file for file in claim.labels if file not in unread]
    data.unused = _unused(survey, {*images, *labels, *data.also_read}, suspects)
    data.read = {
        "images": _where(survey, list(dict.fromkeys(map(folder_of, images))) or labels),
        "labels": _where(survey, labels) if labels else "the names of the images' folders",
    }
    if outside := [file for file in images if not survey.holds(file) and survey.is_file(file)]:
        where = os.path.commonpath(list({folder_of(file) for file in outside}))
        data.problems.append(Problem(survey.root, f"{len(outside)} of its images lie outside this folder, in {where}"))


def unscored_classes(data: DataSet, split: str) -> Iterator[Problem]:
    """Such a class is left out of the mean, which then looks better or worse than it is."""
    if data.mask_codes and (
        absent := [n for n, count in zip(data.classes, data.class_pixels(split), strict=True) if not count]
    ):
        yield Problem(str(data.root), f"the {split} split has no scored pixel of the classes {some(absent, 10)}")


def _labels_of(data: DataSet, sample: Sample) -> str:
    return ", ".join(sorted(data.classes[label] for label in (sample.label, *sample.tags) if label >= 0))


def copies(data: DataSet, likenesses: dict[int, Likeness]) -> Iterator[Problem]:
    """Scored images that are copies of training images, and equal images with different labels."""
    rows = [(split, sample) for split, found in data.splits.items() for sample in found if id(sample) in likenesses]
    samples, trained = [sample for _, sample in rows], len(data.splits["train"])
    own = [likenesses[id(sample)] for sample in samples]
    equal: dict[object, Sample] = {}
    firsts = group_copies(samples, own, range(trained, len(rows)))
    for index, ((split, sample), likeness, first) in enumerate(zip(rows, own, firsts, strict=True)):
        twin = equal.setdefault(likeness.key, sample) if likeness.key else sample
        if first < trained <= index:
            identical = likeness.key and likeness.key == own[first].key
            what = f"is {'identical to' if identical else 'a near copy of'} the training image {samples[first].name}"
            yield Problem(sample.name, f"{what}, so the {split} score flatters; keep both in one split")
        if twin is not sample and (label := _labels_of(data, sample)) != (other := _labels_of(data, twin)):
            yield Problem(sample.name, f"is labelled {label}, but the same image is labelled {other} as {twin.name}")


def odd_objects(data: DataSet) -> Iterator[Problem]:
    """Classes too rare to learn, and boxes that were drawn twice."""
    if data.mask_codes:
        return
    counts = Counter(each.label for sample in data.samples() for each in sample.objects if not each.crowd)
    for label, count in sorted(counts.items()):
        if count <= 2:
            cause = (
                f"the class {data.classes[label]} has only {count} object{'s' * (count > 1)}; label more, or merge it"
            )
            yield Problem(str(data.root), cause)
    for sample in data.samples():
        places = defaultdict(list)
        for each in sample.objects:
            places[tuple(map(round, each.box))].append(data.classes[each.label])
        for box, names in places.items():
            if len(names) > 1:
                yield Problem(sample.name, f"has {len(names)} twin boxes at {list(box)}, of {some(names)}; keep one")
