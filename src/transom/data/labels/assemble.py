"""From the labels that a reader found, by name, to a data set."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from transom.data.dataset import DataSet, Instance, Problem, Sample, same_name
from transom.data.discover.names import some
from transom.data.discover.survey import Survey
from transom.data.labels.masks import recode_masks
from transom.data.labels.split_lists import apply_lists
from transom.errors import FileError
from transom.registry import LabelKind

NamedObject = tuple[str, Instance]


class Entry(NamedTuple):
    sample: Sample
    split: str | None
    names: Sequence[str] = ()  # of the whole image
    objects: Sequence[NamedObject] = ()


def class_name(value: object, file: str) -> str:
    if not isinstance(value, str | int | float) or not (name := unicodedata.normalize("NFC", str(value).strip())):
        raise FileError(file, "has a class with an empty or null name; give every class a name")
    return name


def unused_shapes(file: str, kinds: Counter[str]) -> list[Problem]:
    """`kinds` counts the shapes that have no area by their kind, and those that have no class under no name."""
    causes = {kind: f"of the kind {kind} outline no object" if kind else "have no class" for kind in kinds}
    return [Problem(file, f"{count} shapes {causes[kind]}; not used") for kind, count in kinds.items()]


def place(survey: Survey, data: DataSet, rows: Iterable[tuple[Sample, str | None]], lists: bool = False) -> None:
    """Fill `data.splits`. With `lists`, files that list each split's images count where folders name no splits."""
    splits: dict[str | None, list[Sample]] = {}
    for sample, split in rows:
        splits.setdefault(split, []).append(sample)
    if None in splits and "train" in splits and len(splits) > 2:
        loose = splits.pop(None)
        data.problems.append(Problem(loose[0].name, f"lies in no split, as {len(loose)} images do; not used"))
    for split, samples in splits.items():
        data.splits.setdefault(split or "train", []).extend(samples)
    data.split_source = "the names of folders and files" if splits.keys() - {None, "train"} else None
    if lists:
        apply_lists(survey, data)


def assemble(
    survey: Survey,
    format: str,
    entries: list[Entry],
    kind: LabelKind | None = None,
    listed: Sequence[str] = (),
    lists: bool = False,
) -> DataSet:
    """Without a `kind`, any object makes it "boxes", and an image with several names makes it "tags"."""
    has_names, has_objects = any(e.names for e in entries), any(e.objects for e in entries)
    if kind is None and has_objects and not (has_names and survey.wanted in ("classes", "tags")):
        kind = "boxes"
    kind = kind or ("tags" if survey.wanted == "tags" or any(len(e.names) > 1 for e in entries) else "classes")
    if kind == "boxes":
        classes = sorted({name for entry in entries for name, _ in entry.objects})
    else:
        classes = sorted({name for entry in entries for name in entry.names})
    classes.sort(key=int if all(name.isdecimal() for name in classes) else str)
    if entries and not classes and not any(survey.tree.is_file(entry.sample.file) for entry in entries):
        cause = f"none of the images that its {format} data names was found, such as {entries[0].sample.name}"
        raise FileError(survey.root, f"{cause}; give --images")
    if not classes:
        raise FileError(survey.root, f"none of the {len(entries)} images in its {format} data has a label")
    classes = [*listed, *(name for name in classes if name not in listed)]
    index = {name: position for position, name in enumerate(classes)}
    data = DataSet(Path(survey.root), kind, format, classes, {}, listed_classes=bool(listed) or kind == "boxes")
    if kind == "classes" and (bare := [entry for entry in entries if not entry.names]):
        data.problems.append(Problem(bare[0].sample.name, f"has no class, as {len(bare)} images have none; not used"))
        entries = [entry for entry in entries if entry.names]
    for sample, _, names, objects in entries:
        if kind == "boxes":
            sample.objects = [Instance(index[name], *each[1:]) for name, each in objects]
        elif kind == "tags":
            sample.tags = tuple(sorted({index[name] for name in names}))
        else:
            sample.label = index[names[0]]
    place(survey, data, (entry[:2] for entry in entries), lists)
    return data


def merge_spellings(data: DataSet) -> None:
    """Classes that differ only in letter case or in kind of space become the most used of them."""
    spellings: dict[str, list[int]] = {}
    for label, name in enumerate(data.classes):
        spellings.setdefault(same_name(name), []).append(label)
    groups = [labels for labels in spellings.values() if len({data.classes[label] for label in labels}) > 1]
    if not groups:
        return
    uses = Counter(label for sample in data.samples() for label in sample.labels())
    merged: dict[int, int] = {}
    for labels in groups:
        kept = max(labels, key=lambda label: (uses[label], data.classes[label].isascii(), data.classes[label]))
        merged |= dict.fromkeys(labels, kept)
        names = some(repr(data.classes[label]) for label in labels)
        cause = f"{names} differ only in letter case or spaces, and are read as one class, {data.classes[kept]!r}"
        data.problems.append(Problem(str(data.root), cause))
    firsts = sorted({merged.get(label, label) for label in range(len(data.classes))})
    if data.mask_codes:
        recode_masks(data, {label: firsts.index(merged.get(label, label)) for label in range(len(data.classes))})
        data.classes = [data.classes[label] for label in firsts]
    else:
        data.keep_classes(set(firsts), merged)
