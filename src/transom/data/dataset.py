"""What every reader gives: classes, and samples by split."""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from transom.data.media.colours import FULL_RANGE
from transom.data.media.images import ImageSource, PixelSettings, read_image
from transom.errors import FileError
from transom.registry import LabelKind

IGNORE = 255


def same_name(name: str) -> str:
    """Equal for names that differ only in letter case or in kind of space. Single letters keep their case."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold() if len(name) > 1 else name


def class_keys(names: Sequence[str]) -> list[str]:
    """Names as dictionary keys: one that repeats gets its index."""
    seen: set[str] = set()
    keys = []
    for index, name in enumerate(names):
        keys.append(f"{name} ({index})" if name in seen else name)
        seen.add(name)
    return keys


class Instance(NamedTuple):
    """One object, as a reader gives it or a model finds it. Once loaded, it is in the upright image's pixels."""

    label: int
    box: tuple[float, float, float, float] = (0, 0, 0, 0)  # x0, y0, x1, y1; a label of the whole image has none
    outline: Any = None  # COCO's polygons or RLE
    crowd: bool = False  # neither a target nor a mistake: COCO's crowds and VOC's difficult objects
    area: float | None = None
    score: float | None = None  # a model's
    id: int | None = None  # its track's
    verdict: str | None = None  # in a report: "found", "missed" or "false alarm"
    entry: int | str | None = None  # where its sample's label file has it: see `Sample.entry_of`
    centre: tuple[float, float] | None = None  # a measured region's: the mean x and y of its pixels
    length: float | None = None  # the axes of the ellipse that has its moments
    width: float | None = None
    perimeter: float | None = None


class MaskCoding(NamedTuple):
    codes: dict[int, int]  # a mask's value, or packed colour -> class
    colour: bool


@dataclass(slots=True)
class Sample:
    file: str
    label: int = -1
    tags: tuple[int, ...] = ()  # its classes, where an image may have several
    mask: str | None = None
    pixels: tuple[tuple[int, int], ...] = ()  # each class in the mask, and its number of pixels
    coding: MaskCoding | None = None  # its mask's own, where a set's masks are coded in several ways
    objects: list[Instance] = field(default_factory=list)
    ignored: Instance | None = None  # a region whose pixels have no class, where the objects are painted into a mask
    backdrop: int = 0  # the class of the pixels that no object covers there
    span: tuple[int, int] | None = None  # offset and length, where `file` holds many images
    title: str | None = None  # what to call it then
    image_id: int | str | None = None  # the label file's own
    stated: tuple[float, float] | None = None  # the height and width that the labels assume
    relative: bool = False  # the labels are in shares of the image's size
    shape: tuple[int, int] = (0, 0)  # upright height and width
    orientation: int = 1  # the EXIF turn that the image needs
    label_turn: int = 1  # the turn that its labels needed
    group: str | None = None  # images of one group, such as a patient's or a video's, stay on one side of a split
    frame: int | None = None  # its number in the video that `group` names, from 0
    label_file: str | None = None  # none where a folder's name or `mask` is the label
    entry: int | str | None = None  # where that file labels the whole image
    entry_unit: str = "line"  # what an `entry` counts or names, here and in the objects
    guessed: bool = False  # its labels are a model's, and no person has changed or confirmed them
    seal: str | None = None  # what its label file says a guess's labels add up to: see `seals`
    subclass: str | None = None  # the class that the data gave it, where several became one, as kinds of defect do

    @property
    def name(self) -> str:
        return self.title or self.file

    def labels(self) -> list[int]:
        """Every class that it has, once for each object."""
        own = [self.label] if self.label >= 0 else [label for label, _ in self.pixels]
        return [*own, *self.tags, *(each.label for each in self.objects)]

    def entry_of(self, each: Instance | None = None) -> str | None:
        """Where `label_file` has one of its objects, or else its class: "line 7", "annotation 812" or "shape 2"."""
        entry = self.entry if each is None else each.entry
        return None if entry is None else f"{self.entry_unit} {entry}"

    def content(self) -> bytes:
        start, length = self.span or (0, -1)
        try:
            with open(self.file, "rb") as file:  # noqa: PTH123 - pathlib is slower
                file.seek(start)
                return file.read(length)
        except (OSError, ValueError) as error:
            raise FileError(self.name, str(getattr(error, "strerror", error)).lower()) from None

    def source(self) -> ImageSource:
        return self.file if self.span is None else self.content()

    def image(self, settings: PixelSettings | None = None) -> Tensor:
        return read_image(self.source(), settings, self.name)


class Problem(NamedTuple):
    file: str
    cause: str


@dataclass
class DataSet:
    root: Path
    kind: LabelKind
    format: str
    classes: list[str]
    splits: dict[str, list[Sample]]  # data that names no split is all "train"
    named_classes: bool = True  # false where the names are only the ids
    listed_classes: bool = True  # false where they are only the labels that were seen
    problems: list[Problem] = field(default_factory=list)
    black_level: float = 0
    white_level: float = FULL_RANGE
    bands: tuple[int, ...] | None = None
    set_aside: int = 0  # how many validation images were taken from the training split
    category_ids: dict[str, dict[str, Any]] = field(default_factory=dict)  # split -> class name -> the file's own id
    mask_codes: dict[int, int] = field(default_factory=dict)  # a mask's value, or packed colour -> class
    colour_masks: bool = False
    split_source: str | None = None  # what named the splits
    also_read: list[str] = field(default_factory=list)  # lists of classes and of splits
    unread: list[str] = field(default_factory=list)  # label files that the reader claimed, but found no use for
    read: dict[str, str] = field(default_factory=dict)  # where the images and the labels lie, for people
    unused: list[str] = field(default_factory=list)  # files and folders that look like data, but were not read
    left_out: dict[str, int] = field(default_factory=dict)  # how many images are not scored, by the reason
    seen: dict[str, Any] = field(default_factory=dict)  # what a model that trains on it must remember: `ModelSpec.seen`
    without_val: list[Sample] = field(default_factory=list)  # of several data sets, the images of those with no val

    def samples(self) -> Iterator[Sample]:
        return (sample for samples in self.splits.values() for sample in samples)

    @property
    def one_class_each(self) -> bool:
        return any(sample.label >= 0 for sample in self.samples())

    def pixel_settings(self) -> dict[str, Any]:
        """The fields of a model's `Preprocessing` that follow from the training images."""
        return {"black_level": self.black_level, "white_level": self.white_level, "bands": self.bands}

    def keep_classes(self, kept: set[int], merged: Mapping[int, int] | None = None) -> None:
        """Renumber the classes. Any other goes from its images, unless it is `merged` into one that is kept."""
        new = {old: index for index, old in enumerate(sorted(kept))}
        if len(new) == len(self.classes):
            return
        self.classes = [self.classes[old] for old in new]
        self.relabel(new | {old: new[into] for old, into in (merged or {}).items()})

    def relabel(self, new: Mapping[int, int]) -> None:
        """Give every label its `new` number. A class that has none goes from its images."""
        for sample in self.samples():
            sample.label = new.get(sample.label, -1)
            sample.tags = tuple(sorted({new[tag] for tag in sample.tags if tag in new}))
            sample.objects = [each._replace(label=new[each.label]) for each in sample.objects if each.label in new]

    def class_pixels(self, split: str) -> np.ndarray:
        """How many mask pixels each class has."""
        totals = np.zeros(len(self.classes), np.int64)
        for sample in self.splits[split]:
            for label, count in sample.pixels:
                totals[label] += count
        return totals

    def used_classes(self, split: str) -> set[int]:
        return {label for sample in self.splits[split] for label in sample.labels()}

    def match_classes(self, names: list[str], aliases: list[str]) -> list[int]:
        """For each class here, the index of the model's class of that name; -1 where it has none."""
        # A class that is only a number matches the model's class of that index.
        known = {} if self.named_classes else {str(index): index for index in range(len(names))}
        for listed in (list(map(same_name, names)), aliases, names):
            known |= {name: index for index, name in enumerate(listed)}
        if self.classes == names:  # a list may repeat a name
            return list(range(len(names)))
        return [known.get(name, known.get(same_name(name), -1)) for name in self.classes]
