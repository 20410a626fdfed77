"""What a model says about one image, in the upright image's pixels.

Each kind describes, tabulates and draws itself, so no other code needs to tell the kinds apart.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from PIL import Image

from transom.data.dataset import IGNORE
from transom.data.labels.objects import encode_mask
from transom.tasks.answers.palette import MUTED, VERDICT_COLOURS, class_colour

Classes = Sequence[str]
Rle = dict[str, Any]  # a mask as COCO stores it
Legend = list[tuple[str, str]]  # colour and text
Form = Literal["class", "tags", "boxes", "masks"]  # the forms of label that labelling tools know


class Finding(NamedTuple):
    """One label, as a labelling tool would hold it."""

    label: int
    score: float | None = None
    box: list[float] | None = None
    mask: Rle | None = None


class Canvas(Protocol):
    """A picture to draw on. It scales what it is given from the image's pixels to its own."""

    def tint(self, ids: np.ndarray) -> None: ...

    def fill(self, mask: Rle, colour: str) -> None: ...

    def frame(self, box: Sequence[float], colour: str, name: str, score: float) -> None: ...


class Prediction(ABC):
    @property
    @abstractmethod
    def form(self) -> Form: ...

    @abstractmethod
    def describe(self, classes: Classes) -> dict[str, Any]:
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
    def findings(self) -> list[Finding]:
        """The same things, as labels to correct."""

    @abstractmethod
    def legend(self, classes: Classes) -> Legend:
        """The key that goes with its picture."""

    def describe_fully(self, classes: Classes) -> dict[str, Any]:
        """`describe`, with all that a reader who has no files needs to draw it."""
        return self.describe(classes)

    def pictures(self) -> dict[str, Image.Image]:
        """What `describe` leaves out, to be saved as PNG files, by the key that gets each file's path."""
        return {}

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        """Mark the image. An answer about the whole image needs only its legend."""
        return


@dataclass
class _Scored(Prediction):
    labels: list[int]
    scores: list[float]

    def _entries(self, classes: Classes) -> list[dict[str, Any]]:
        pairs = zip(self.labels, self.scores, strict=True)
        return [{"label": classes[label], "index": label, "score": score} for label, score in pairs]

    def lines(self, classes: Classes) -> list[str]:
        return [f"{each['score']:6.1%}  {each['label']}" for each in self._entries(classes)]

    def findings(self) -> list[Finding]:
        return [Finding(*pair) for pair in zip(self.answers(), self.scores, strict=False)]

    def legend(self, classes: Classes) -> Legend:
        answers = self.answers()
        return [
            (class_colour(label) if label in answers else MUTED, f"{score:.1%}  {classes[label]}")
            for label, score in zip(self.labels, self.scores, strict=True)
        ]


@dataclass
class Ranking(_Scored):
    """The likeliest classes, best first."""

    unsure: bool = False  # the best score is below the threshold that was asked for

    @property
    def form(self) -> Form:
        return "class"

    def describe(self, classes: Classes) -> dict[str, Any]:
        return {"top": self._entries(classes), "unsure": self.unsure}

    def lines(self, classes: Classes) -> list[str]:
        return ["unsure"] * self.unsure + super().lines(classes)

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        return [self._entries(classes)[0] | ({"label": "unsure", "index": None} if self.unsure else {})]

    def answers(self) -> list[int]:
        return [] if self.unsure else self.labels[:1]

    def legend(self, classes: Classes) -> Legend:
        return [(VERDICT_COLOURS["missed"], "unsure")] * self.unsure + super().legend(classes)


@dataclass
class Tags(_Scored):
    """The classes that an image shows, best first."""

    @property
    def form(self) -> Form:
        return "tags"

    def describe(self, classes: Classes) -> dict[str, Any]:
        return {"tags": self._entries(classes)}

    def lines(self, classes: Classes) -> list[str]:
        return super().lines(classes) or ["no tags"]

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        return self._entries(classes) or [dict.fromkeys(("label", "index", "score"))]

    def answers(self) -> list[int]:
        return self.labels

    def legend(self, classes: Classes) -> Legend:
        return super().legend(classes) or [(MUTED, "no tags")]


@dataclass
class LabelMap(Prediction):
    ids: np.ndarray  # (H, W) uint8

    @property
    def form(self) -> Form:
        return "masks"

    def shares(self) -> dict[int, float]:
        """The classes that it holds and their shares of it, largest first."""
        counts = Image.fromarray(self.ids).histogram()[:IGNORE]
        largest_first = sorted(enumerate(counts), key=lambda pair: -pair[1])
        return {label: count / self.ids.size for label, count in largest_first if count}

    def describe(self, classes: Classes) -> dict[str, Any]:
        return {"classes": self.rows(classes)}

    def describe_fully(self, classes: Classes) -> dict[str, Any]:
        pairs = zip(self.rows(classes), self.findings(), strict=True)
        return {"classes": [row | {"mask": finding.mask} for row, finding in pairs]}

    def lines(self, classes: Classes) -> list[str]:
        return [f"{share:6.1%} of pixels  {classes[label]}" for label, share in self.shares().items()]

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        return [{"label": classes[label], "index": label, "share": share} for label, share in self.shares().items()]

    def answers(self) -> list[int]:
        return list(self.shares())

    def findings(self) -> list[Finding]:
        return [Finding(label, mask=encode_mask(self.ids == label)) for label in self.answers()]

    def legend(self, classes: Classes) -> Legend:
        return [(class_colour(label), classes[label]) for label in self.answers()]

    def pictures(self) -> dict[str, Image.Image]:
        return {"mask": Image.fromarray(self.ids)}

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        canvas.tint(self.ids)


@dataclass
class Objects(Prediction):
    boxes: np.ndarray  # (n, 4): x0, y0, x1, y1
    labels: np.ndarray  # (n,)
    scores: np.ndarray  # (n,); NaN for a labelled object
    masks: list[Rle] | None = None
    verdicts: list[str] | None = None  # in a report: "found", "missed" or "false alarm"

    @property
    def form(self) -> Form:
        return "boxes" if self.masks is None else "masks"

    def select(self, keep: np.ndarray) -> "Objects":
        """The objects where `keep` (n,) is true."""
        masks = None if self.masks is None else [self.masks[index] for index in keep.nonzero()[0]]
        return Objects(self.boxes[keep], self.labels[keep], self.scores[keep], masks)

    def describe(self, classes: Classes) -> dict[str, Any]:
        return {
            "objects": [
                {"label": classes[label], "index": label, "score": score, "box": box} | ({"mask": mask} if mask else {})
                for label, score, box, mask in self.findings()
            ]
        }

    def lines(self, classes: Classes) -> list[str]:
        found = zip(self.labels, self.scores, self.boxes.round().astype(int).tolist(), strict=True)
        return [f"{score:6.1%}  {classes[label]}  {box}" for label, score, box in found] or ["no objects"]

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        columns = ("label", "index", "score", "x0", "y0", "x1", "y1")
        found = zip(self.labels.tolist(), self.scores.tolist(), self.boxes.tolist(), strict=True)
        values = [(classes[label], label, score, *box) for label, score, box in found]
        return [dict(zip(columns, row, strict=True)) for row in values] or [dict.fromkeys(columns)]

    def answers(self) -> list[int]:
        return self.labels.tolist()

    def findings(self) -> list[Finding]:
        masks: Sequence[Rle | None] = self.masks or [None for _ in self.boxes]
        return list(map(Finding, self.labels.tolist(), self.scores.tolist(), self.boxes.tolist(), masks))

    def legend(self, classes: Classes) -> Legend:
        if self.verdicts is not None:
            return [(colour, verdict) for verdict, colour in VERDICT_COLOURS.items()]
        return []

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        for index, (label, box, score) in enumerate(zip(self.labels, self.boxes, self.scores, strict=True)):
            # With one class, a colour for each object tells neighbours apart.
            own = class_colour(label if len(classes) > 1 else index)
            colour = VERDICT_COLOURS[self.verdicts[index]] if self.verdicts else own
            if self.masks:
                canvas.fill(self.masks[index], colour)
            canvas.frame(box, colour, classes[label], score)
