"""A class for every pixel."""

from dataclasses import dataclass
from typing import Any, NotRequired

import numpy as np
from PIL import Image
from typing_extensions import TypedDict

from transom.data.dataset import IGNORE, Instance
from transom.data.labels.objects import masked_object
from transom.tasks.answers.base import Canvas, Classes, Form, Legend, Prediction, Rle
from transom.tasks.answers.palette import class_colour
from transom.tasks.answers.regions import connected


class ClassShare(TypedDict):
    """`share` is of the image's pixels. `mask` is COCO's compressed run-length encoding."""

    label: str
    index: int
    share: float
    mask: NotRequired[Rle]


class LabelMapJson(TypedDict):
    """The classes that a segmenter found, largest first."""

    classes: list[ClassShare]


def _is_background(label: int, classes: Classes) -> bool:
    """Masks that came with no names have the background 0."""
    return classes[label].strip("_").lower() == "background" or (label == 0 and classes[label] == "0")


@dataclass
class LabelMap(Prediction):
    json_type = LabelMapJson
    ids: np.ndarray  # (H, W) uint8

    @property
    def form(self) -> Form:
        return "masks"

    def shares(self) -> dict[int, float]:
        """The classes that it holds and their shares of it, largest first."""
        counts = Image.fromarray(self.ids).histogram()[:IGNORE]
        largest_first = sorted(enumerate(counts), key=lambda pair: -pair[1])
        return {label: count / self.ids.size for label, count in largest_first if count}

    def describe(self, classes: Classes) -> LabelMapJson:
        shares = self.shares().items()
        return {"classes": [{"label": classes[label], "index": label, "share": share} for label, share in shares]}

    def describe_fully(self, classes: Classes) -> LabelMapJson:
        described = self.describe(classes)
        for entry, finding in zip(described["classes"], self.findings(), strict=True):
            entry["mask"] = finding.outline
        return described

    def lines(self, classes: Classes) -> list[str]:
        return [f"{share:6.1%} of pixels  {classes[label]}" for label, share in self.shares().items()]

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        return [dict(each) for each in self.describe(classes)["classes"]]

    def answers(self) -> list[int]:
        return list(self.shares())

    def findings(self) -> list[Instance]:
        return [masked_object(label, self.ids == label) for label in self.answers()]

    def regions(self, classes: Classes) -> list[Instance]:
        labels = sorted(label for label in self.answers() if not _is_background(label, classes))
        return [region for label in labels for region in connected(label, self.ids == label)]

    def legend(self, classes: Classes) -> Legend:
        return [(class_colour(label), classes[label]) for label in self.answers()]

    def pictures(self) -> dict[str, Image.Image]:
        return {"mask": Image.fromarray(self.ids)}

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        canvas.tint(self.ids)
