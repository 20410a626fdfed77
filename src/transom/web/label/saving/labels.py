"""One image's label, as the page and the server exchange it. Classes go by name."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt

from transom.data.dataset import IGNORE, Instance, Sample
from transom.errors import InputError
from transom.registry import LabelKind
from transom.tasks.answers.base import Prediction
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.pixels import Shape
from transom.web.site import Strict

KINDS: tuple[LabelKind, ...] = ("classes", "tags", "boxes", "masks")
WHOLE_IMAGE = KINDS[:2]
_LONGEST_NAME = 200
# labelme's own words, and what CVAT's list of colours would read as a comment or as a colour.
_RESERVED = re.compile(r"__ignore__$|_background_$|#|.*:\s*\d+\s*,\s*\d+\s*,\s*\d+")


def digest(content: bytes) -> str:
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()[:16]


class Photo(NamedTuple):
    id: str  # a digest of the file's bytes
    file: str
    name: str  # for people
    shape: Shape
    split: str  # only "train" is ever fitted on

    def sample(self) -> Sample:
        return Sample(self.file, shape=self.shape, image_id=self.id)


def id_of(sample: Sample) -> str:
    return str(sample.image_id)


class Box(Strict):
    name: str
    box: tuple[float, float, float, float] = Field(description="x0, y0, x1, y1, in the upright image's pixels.")
    crowd: bool = False


class ImageLabel(Strict):
    classes: list[str] = Field(default=[], description="The image's class, its tags, or the classes in `runs`.")
    boxes: list[Box] = Field(default=[])
    runs: list[NonNegativeInt] = Field(
        default=[], description="A mask by rows, as pairs: a place in `classes` from 1 (0 is unknown), and a length."
    )

    @classmethod
    def of_mask(cls, ids: np.ndarray, classes: Sequence[str]) -> "ImageLabel":
        """From class ids (H, W), where `IGNORE` is unknown."""
        flat = ids.ravel()
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        used = np.setdiff1d(flat[starts], [IGNORE])
        places = np.where(flat[starts] == IGNORE, 0, np.searchsorted(used, flat[starts]) + 1)
        runs = np.stack([places, np.diff(starts, append=len(flat))], 1)
        return cls(classes=[classes[index] for index in used], runs=runs.ravel().tolist())

    @classmethod
    def of_objects(cls, objects: Sequence[Instance], classes: Sequence[str]) -> "ImageLabel":
        return cls(boxes=[Box(name=classes[each.label], box=each.box, crowd=each.crowd) for each in objects])

    @classmethod
    def of_answer(cls, answer: Prediction, classes: Sequence[str]) -> "ImageLabel":
        if isinstance(answer, LabelMap):
            return cls.of_mask(answer.ids, classes)
        if answer.form == "boxes":
            return cls.of_objects(answer.findings(), classes)
        return cls(classes=[classes[index] for index in answer.answers()])

    def mask(self, shape: Shape, classes: Sequence[str]) -> np.ndarray:
        """Ids (H, W) in `classes`."""
        ids = np.array([IGNORE, *map(classes.index, self.classes)], np.uint8)
        return np.repeat(ids[self.runs[::2]], self.runs[1::2]).reshape(shape)

    def counts(self) -> Counter[str]:
        """How many pixels or boxes each class has; 1 for a class of the whole image."""
        counts = Counter(each.name for each in self.boxes)
        for place, length in zip(self.runs[::2], self.runs[1::2], strict=True):
            if place and length:
                counts[self.classes[place - 1]] += length
        return counts or Counter(set(self.classes))

    def renamed(self, new: Callable[[str], str]) -> "ImageLabel":
        boxes = [each.model_copy(update={"name": new(each.name)}) for each in self.boxes]
        classes = list(map(new, self.classes))
        return self.model_copy(update={"boxes": boxes, "classes": classes if self.runs else sorted(set(classes))})

    def check(self, kind: LabelKind, shape: Shape) -> None:
        height, width = shape
        if (self.boxes and kind != "boxes") or (self.runs and kind != "masks") or (self.classes and kind == "boxes"):
            raise InputError(f"these labels are {kind}, and this one is of another kind")
        if kind == "classes" and len(self.classes) != 1:
            raise InputError("choose one class for the image")
        for x0, y0, x1, y1 in (each.box for each in self.boxes):
            if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
                raise InputError(f"the box {x0:g}, {y0:g}, {x1:g}, {y1:g} has no area or leaves the image")
        if kind == "masks":
            places, lengths = self.runs[::2], self.runs[1::2]
            if len(places) != len(lengths) or sum(lengths) != height * width or max(places) > len(self.classes):
                raise InputError(f"the mask's runs must cover the {width}x{height} image exactly, with its classes")
            if not any(place and length for place, length in zip(places, lengths, strict=True)):
                raise InputError("paint at least one stroke, or skip the image")


def checked_name(text: str) -> str:
    """A class's name, as it will read back from the files."""
    name = " ".join(unicodedata.normalize("NFC", text).split())
    if not name or len(name) > _LONGEST_NAME or any(unicodedata.category(each) in ("Cc", "Cs") for each in name):
        raise InputError(f"a class needs a name of 1 to {_LONGEST_NAME} printable characters")
    if _RESERVED.match(name):
        raise InputError(f"label files give {name!r} another meaning; choose another name for the class")
    return name
