"""A class for every pixel."""

from dataclasses import dataclass
from typing import Any, NotRequired

import numpy as np
from PIL import Image
from typing_extensions import TypedDict

from transom.data.dataset import IGNORE, Instance
from transom.data.labels.objects import masked_object
from transom.tasks.answers.base import Canvas, Classes, Form, Legend, Prediction, Rle, is_background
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
        """Not the background's, which is class 0 where the masks came with no names."""
        background = {label for label, name in enumerate(classes) if is_background(name) or (label, name) == (0, "0")}
        labels = sorted(self.shares().keys() - background)
        return [region for label in labels for region in connected(label, self.ids == label)]

    def legend(self, classes: Classes) -> Legend:
        return [(class_colour(label), classes[label]) for label in self.answers()]

    def pictures(self) -> dict[str, Image.Image]:
        return {"mask": Image.fromarray(self.ids)}

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        canvas.tint(self.ids)
