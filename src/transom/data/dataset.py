"""What every reader gives: classes, and samples by split."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from transom.data.colours import FULL_RANGE
from transom.data.images import PixelSettings, Source, read_image
from transom.errors import FileError

IGNORE = 255


class Annotation(NamedTuple):
    """One object, in the upright image's pixels once the data set is loaded."""

    label: int
    box: tuple[float, float, float, float]  # x0, y0, x1, y1
    outline: Any = None  # COCO's polygons or RLE
    crowd: bool = False  # neither a target nor a mistake: COCO's crowds and VOC's difficult objects
    area: float | None = None


@dataclass(slots=True)
class Sample:
    file: str
    label: int = -1
    tags: tuple[int, ...] = ()  # its classes, where an image may have several
    mask: str | None = None
    pixels: tuple[tuple[int, int], ...] = ()  # each class in the mask, and its number of pixels
    objects: list[Annotation] = field(default_factory=list)
    span: tuple[int, int] | None = None  # offset and length, where `file` holds many images
    title: str | None = None  # what to call it then
    image_id: int | str | None = None  # the label file's own
    stated: tuple[float, float] | None = None  # the height and width that the labels assume
    relative: bool = False  # the labels are in shares of the image's size
    shape: tuple[int, int] = (0, 0)  # upright height and width
    orientation: int = 1  # the EXIF turn that the image needs
    label_turn: int = 1  # the turn that its labels needed
    digest: str = ""

    @property
    def name(self) -> str:
        return self.title or self.file

    def source(self) -> Source:
        if self.span is None:
            return self.file
        with Path(self.file).open("rb") as file:
            file.seek(self.span[0])
            return file.read(self.span[1])

    def image(self, settings: PixelSettings | None = None) -> Tensor:
        return read_image(self.source(), settings, self.name)


class Problem(NamedTuple):
    file: str
    cause: str


@dataclass
class DataSet:
    root: Path
    task: str
    format: str
    classes: list[str]
    splits: dict[str, list[Sample]]  # data that names no split is all "train"
    named_classes: bool = True  # false where the names are only the ids
    listed_classes: bool = True  # false where they are only the labels that were seen
    problems: list[Problem] = field(default_factory=list)
    black_level: float = 0
    white_level: float = FULL_RANGE
    bands: tuple[int, ...] | None = None
    held_out: list[str] = field(default_factory=list)
    category_ids: dict[str, dict[str, Any]] = field(default_factory=dict)  # split -> class name -> the file's own id
    mask_codes: dict[int, int] = field(default_factory=dict)  # a mask's value, or packed colour -> class
    colour_masks: bool = False

    def pixel_settings(self) -> dict[str, Any]:
        """The fields of a model's `Preprocessing` that follow from the training images."""
        return {"black_level": self.black_level, "white_level": self.white_level, "bands": self.bands}

    def set_aside(self, digests: set[str]) -> None:
        """Make "val" of the training images that have these digests."""
        samples = self.splits["train"]
        self.splits["train"] = [sample for sample in samples if sample.digest not in digests]
        self.splits["val"] = [sample for sample in samples if sample.digest in digests]
        self.held_out = sorted(digests)
        self.category_ids["val"] = self.category_ids.get("train", {})

    def keep_classes(self, kept: set[int]) -> None:
        """Renumber a classification set's classes. An image of any other class is left with none."""
        renumbered = {old: new for new, old in enumerate(sorted(kept))}
        self.classes = [self.classes[old] for old in renumbered]
        for samples in self.splits.values():
            for sample in samples:
                sample.label = renumbered.get(sample.label, -1)

    def class_pixels(self, split: str) -> np.ndarray:
        """How many mask pixels each class has."""
        totals = np.zeros(len(self.classes), np.int64)
        for sample in self.splits[split]:
            for label, count in sample.pixels:
                totals[label] += count
        return totals

    def used_classes(self, split: str) -> set[int]:
        samples = self.splits[split]
        within = {each.label for s in samples for each in s.objects} | {label for s in samples for label, _ in s.pixels}
        return (within | {label for sample in samples for label in (sample.label, *sample.tags)}) - {-1}

    def match_classes(self, split: str, names: list[str], aliases: list[str]) -> list[int]:
        """For each class here, the index of the model's class of that name; -1 for one that `split` does not use."""
        # A class that is only a number matches the model's class of that index.
        known = {} if self.named_classes else {str(index): index for index in range(len(names))}
        for listed in (aliases, names):
            known |= {name: index for index, name in enumerate(listed)}
        same_list = self.classes == names  # a list may repeat a name
        matched = [index if same_list else known.get(name, -1) for index, name in enumerate(self.classes)]
        if lacking := sorted(self.classes[index] for index in self.used_classes(split) if matched[index] < 0):
            raise FileError(
                self.root,
                f"the {split} split has classes that the model lacks: {', '.join(lacking[:10])}. "
                f"Rename or remove them; the model's are {', '.join(names[:10])}{', ...' * (len(names) > 10)}",
            )
        return matched


def from_labels(
    root: Path, format: str, rows: dict[str | None, list[tuple[Sample, str]]], listed: list[str] | None = None
) -> DataSet:
    """A classification set from (sample, class name) by split. `None` is the split of data that names none."""
    splits = {split or "train": found for split, found in rows.items()}
    trained = {name for _, name in splits.get("train", ())}
    names = {name for found in splits.values() for _, name in found}
    order = int if all(name.isdecimal() for name in names) else str
    classes = listed or sorted(sorted(trained), key=order) + sorted(sorted(names - trained), key=order)
    index = {name: position for position, name in enumerate(classes)}
    for found in splits.values():
        for sample, name in found:
            sample.label = index[name]
    samples = {split: [sample for sample, _ in found] for split, found in splits.items()}
    return DataSet(root, "classify", format, classes, samples, listed_classes=listed is not None)
