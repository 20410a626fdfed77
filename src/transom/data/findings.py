"""What a data set's owner should know, though it does not stop training."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from transom.data.dataset import DataSet, Problem, Sample
from transom.data.discover.names import some
from transom.data.splits.copies import Copies, components

_LISTED = 5  # more problems of one kind make one line


def unscored_classes(data: DataSet, split: str) -> Iterator[Problem]:
    """Such a class is left out of the mean, which then looks better or worse than it is."""
    if data.mask_codes and (
        absent := [n for n, count in zip(data.classes, data.class_pixels(split), strict=True) if not count]
    ):
        yield Problem(str(data.root), f"the {split} split has no scored pixel of the classes {some(absent, 10)}")


def unvalidated_classes(data: DataSet) -> Iterator[Problem]:
    """Classes that a split of our making could not cover."""
    if not (data.set_aside and data.one_class_each):
        return
    if absent := [data.classes[label] for label in sorted(data.used_classes("train") - data.used_classes("val"))]:
        cause = f"the score says nothing of the classes {some(absent, 10)}, since none of their images can validate"
        yield Problem(str(data.root), f"{cause}; label new images of them, from another group if they have groups")


def _labels_of(data: DataSet, sample: Sample) -> str:
    return ", ".join(sorted(data.classes[label] for label in (sample.label, *sample.tags) if label >= 0))


def _shortened(problems: list[Problem], what: str) -> list[Problem]:
    if len(problems) <= _LISTED:
        return problems
    return [Problem(problems[0].file, f"{problems[0].cause}. {len(problems) - 1} more images {what}")]


def shared_photos(data: DataSet, copies: Copies, splits: Sequence[str]) -> Iterator[Problem]:
    """Images of the user's own val or test split that are copies of training images. `splits` has each one's split."""
    samples, checksums = copies.samples, copies.identities["checksum"]
    photos = copies.photos().tolist()
    kin = components(len(photos), copies.same + copies.named + copies.alike).tolist()
    training = set(map(id, data.splits["train"]))
    rows = [row for row in reversed(range(len(samples))) if id(samples[row]) in training]
    by_photo, by_kin = ({keys[row]: row for row in rows} for keys in (photos, kin))
    left_out, flattering = [], []
    for row, split in enumerate(splits):
        if split == "train" or kin[row] not in by_kin:
            continue
        twin = by_photo.get(photos[row], by_kin[kin[row]])
        what = "identical to" if checksums[row] == checksums[twin] else "a near copy of"
        cause = f"is {what} the training image {samples[twin].name}"
        if photos[row] in by_photo:
            left_out.append(Problem(samples[row].name, f"{cause}, so it is left out of the {split} score"))
        else:
            flattering.append(Problem(samples[row].name, f"{cause}, so the {split} score flatters; keep them together"))
    for problems in (left_out, flattering):
        yield from _shortened(problems, "are such copies")


def shared_groups(data: DataSet, split: str) -> Iterator[Problem]:
    """For `--group` on a model that was trained without it."""
    trained = {sample.group for sample in data.splits.get("train", ())} - {None}
    if shared := [sample for sample in data.splits[split] if sample.group in trained]:
        cause = f"is one of {len(shared)} scored images whose groups have training images too, so the score flatters"
        yield Problem(shared[0].name, f"{cause}; train with this --group")


def labelled_twice(data: DataSet, copies: Copies) -> list[Problem]:
    first: dict[int, Sample] = {}
    problems = []
    for sample, photo in zip(copies.samples, copies.photos().tolist(), strict=False):
        twin = sample if sample.guessed else first.setdefault(photo, sample)
        if twin is not sample and (label := _labels_of(data, sample)) != (other := _labels_of(data, twin)):
            cause = f"is labelled {label}, but the same image is labelled {other} as {twin.name}"
            problems.append(Problem(sample.name, cause))
    return _shortened(problems, "have two labels")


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
