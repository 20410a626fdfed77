"""The objects that a detector found."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from transom.data.dataset import Instance
from transom.tasks.answers.base import Canvas, Classes, Form, Legend, Prediction, Rle, ScoredClass, scored_class
from transom.tasks.answers.palette import VERDICT_COLOURS, class_colour

CORNERS = ("x0", "y0", "x1", "y1")


class FoundObject(ScoredClass):
    """`box` is x0, y0, x1, y1 in the upright image's pixels. `mask` is COCO's compressed run-length encoding.

    `id` is its track's, where objects are tracked.
    """

    box: list[float]
    id: NotRequired[int]
    mask: NotRequired[Rle]


class ObjectsJson(TypedDict):
    """The objects that a detector found, best first."""

    objects: list[FoundObject]


@dataclass
class Objects(Prediction):
    """The same records that readers give, and their fields as arrays."""

    json_type = ObjectsJson
    instances: list[Instance]
    outlined: bool = False  # whether the model gives masks

    @classmethod
    def of(cls, boxes: Any, labels: Any, scores: Any, masks: Sequence[Rle] | None = None) -> "Objects":
        """From arrays or tensors (n, 4), (n,) and (n,)."""
        outlines: Sequence[Rle | None] = masks or [None for _ in range(len(boxes))]
        columns = zip(labels.tolist(), boxes.tolist(), outlines, scores.tolist(), strict=True)
        found = [Instance(label, tuple(box), mask, score=score) for label, box, mask, score in columns]
        return cls(found, masks is not None)

    @cached_property
    def boxes(self) -> np.ndarray:
        """(n, 4): x0, y0, x1, y1."""
        return np.array([each.box for each in self.instances], np.float32).reshape(-1, 4)

    @cached_property
    def labels(self) -> np.ndarray:
        return np.array(self.answers(), np.int64)

    @cached_property
    def scores(self) -> np.ndarray:
        return np.array([each.score for each in self.instances], np.float32)

    @property
    def masks(self) -> list[Rle] | None:
        return [each.outline for each in self.instances] if self.outlined else None

    @property
    def form(self) -> Form:
        return "masks" if self.outlined else "boxes"

    def select(self, keep: np.ndarray) -> "Objects":
        """The objects where `keep` (n,) is true."""
        return Objects(list(compress(self.instances, keep)), self.outlined)

    def describe(self, classes: Classes) -> ObjectsJson:
        return {"objects": [_described(each, classes) for each in self.instances]}

    def lines(self, classes: Classes) -> list[str]:
        lines = [f"{each.score:6.1%}  {classes[each.label]}  {list(map(round, each.box))}" for each in self.instances]
        return lines or ["no objects"]

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        rows = [
            {**scored_class(classes, each.label, each.score or 0.0), **dict(zip(CORNERS, each.box, strict=True))}
            for each in self.instances
        ]
        return rows or [dict.fromkeys((*ScoredClass.__annotations__, *CORNERS))]

    def answers(self) -> list[int]:
        return [each.label for each in self.instances]

    def findings(self) -> list[Instance]:
        return self.instances

    def legend(self, classes: Classes) -> Legend:
        if any(each.verdict for each in self.instances):
            return [(colour, verdict) for verdict, colour in VERDICT_COLOURS.items()]
        return []

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        for index, each in enumerate(self.instances):
            # With one class, a colour for each object tells neighbours apart.
            own = class_colour(each.label if len(classes) > 1 else index)
            colour = VERDICT_COLOURS[each.verdict] if each.verdict else own
            if self.outlined:
                canvas.fill(each.outline, colour)
            canvas.frame(each.box, colour, classes[each.label], each.score)


def _described(each: Instance, classes: Classes) -> FoundObject:
    found = FoundObject(**scored_class(classes, each.label, each.score or 0.0), box=list(each.box))
    if each.id is not None:
        found["id"] = each.id
    if each.outline:
        found["mask"] = each.outline
    return found
