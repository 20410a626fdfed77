"""What a model says about one image, in the upright image's pixels.

Each kind describes, tabulates and draws itself, so no other code needs to tell the kinds apart.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
from PIL import Image
from typing_extensions import TypedDict  # pydantic takes no other before Python 3.12

from transom.data.dataset import Instance
from transom.tasks.answers.regions import measured

Classes = Sequence[str]
Rle = dict[str, Any]  # a mask as COCO stores it
Legend = list[tuple[str, str]]  # colour and text
Form = Literal["class", "tags", "boxes", "masks"]  # the forms of label that labelling tools know


class ScoredClass(TypedDict):
    label: str
    index: int
    score: float


def is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def scored_class(classes: Classes, label: int, score: float) -> ScoredClass:
    return {"label": classes[label], "index": label, "score": score}


class Canvas(Protocol):
    """A picture to draw on. It scales what it is given from the image's pixels to its own."""

    def tint(self, ids: np.ndarray) -> None: ...

    def heat(self, values: np.ndarray) -> None:
        """Tint the whole image by a coarse grid (h, w), from 0 for clear to 1."""

    def fill(self, mask: Rle, colour: str) -> None: ...

    def frame(self, box: Sequence[float], colour: str, name: str, score: float | None) -> None: ...


class Prediction(ABC):
    json_type: ClassVar[type]  # the TypedDict that `describe` gives, from which the server's schema is made

    @property
    @abstractmethod
    def form(self) -> Form: ...

    @abstractmethod
    def describe(self, classes: Classes) -> Mapping[str, Any]:
        """The keys that it adds to a result, as plain JSON values."""

    @abstractmethod
    def lines(self, classes: Classes) -> list[str]:
        """Its text in a terminal."""

    @abstractmethod
    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        """Its rows in a table. There is always one, so that an image with no answer is listed too."""

    @abstractmethod
    def answers(self) -> list[int]:
        """The class of each thing that it reports."""

    @abstractmethod
    def findings(self) -> list[Instance]:
        """The same things, as labels to correct."""

    @abstractmethod
    def legend(self, classes: Classes) -> Legend:
        """The key that goes with its picture."""

    @property
    def has_regions(self) -> bool:
        return self.form == "masks"

    def regions(self, classes: Classes) -> list[Instance]:
        """Where it `has_regions`: each one, with its measures in pixels."""
        return measured(self.findings())

    def describe_fully(self, classes: Classes) -> Mapping[str, Any]:
        """`describe`, with all that a reader who has no files needs to draw it."""
        return self.describe(classes)

    def pictures(self) -> dict[str, Image.Image]:
        """What `describe` leaves out, to be saved as PNG files, by the key that gets each file's path."""
        return {}

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        """Mark the image. An answer about the whole image needs only its legend."""
        return
