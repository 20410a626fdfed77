"""What a data set's owner should know, though it does not stop training."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.names import some
from transom.data.splits.copies import Likeness, group_copies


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
