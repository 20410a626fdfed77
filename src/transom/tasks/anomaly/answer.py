"""What an anomaly model says about an image."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NotRequired

import numpy as np
from PIL import Image
from scipy import ndimage
from typing_extensions import TypedDict

from transom.data.dataset import Instance
from transom.data.labels.good_and_bad import ANOMALOUS, GOOD
from transom.data.labels.objects import pasted_object
from transom.tasks.anomaly.thresholds import Values, as_distance, as_score
from transom.tasks.answers.base import Canvas, Classes, Form, Legend, Prediction, scored_class
from transom.tasks.answers.objects import FoundObject, Objects
from transom.tasks.answers.palette import VERDICT_COLOURS
from transom.tasks.answers.regions import measured
from transom.tasks.pixels import Shape, scale_for, scaled

_COLOURS = VERDICT_COLOURS["found"], VERDICT_COLOURS["false alarm"]  # of a good image, and of an anomalous one
_EDGE_OF_LIMIT, _EDGE_OF_PEAK = 0.9, 0.7  # a region ends where the distance falls below either of these shares
_TINT_FROM = 0.8  # of the limit's distance
_GRID_SIDE = 96
_MOST_REGIONS = 100


class AnomalyJson(TypedDict):
    """`score` is the highest value of `heat`, a grid over the upright image. `regions` are where it is too high."""

    score: float
    anomalous: bool
    regions: list[FoundObject]
    heat: NotRequired[list[list[float]]]


def class_score(score: Values, label: int) -> Values:
    return score if label == ANOMALOUS else 1 - score


@dataclass
class Anomaly(Prediction):
    json_type = AnomalyJson
    heat: np.ndarray  # (h, w) from 0 to 1: a coarse grid over the whole image
    shape: Shape  # of the image
    threshold: float

    @property
    def score(self) -> float:
        return float(self.heat.max())

    @property
    def anomalous(self) -> bool:
        return self.score >= self.threshold

    @property
    def form(self) -> Form:
        return "class"

    def heat_map(self) -> np.ndarray:
        """(H, W): the heat at each of the image's pixels."""
        return np.asarray(Image.fromarray(self.heat).resize(self.shape[::-1], Image.Resampling.BILINEAR))

    def _region(self, cells: np.ndarray, spans: tuple[slice, slice]) -> Instance:
        """The region of some connected `cells` (h, w), which lie within `spans`."""
        peak, edge = float(self.heat[cells].max()), self._edge()
        heat = np.where(cells, self.heat, self.heat.clip(max=0.99 * edge))
        cell = np.divide(self.shape, heat.shape)
        top, left = (np.array([span.start - 1 for span in spans]) * cell).clip(min=0).astype(int).tolist()
        bottom, right = np.minimum(np.ceil([span.stop + 1 for span in spans] * cell), self.shape).astype(int).tolist()
        box = np.minimum(np.array([left, top, right, bottom]) / np.tile(cell[::-1], 2), np.tile(heat.shape[::-1], 2))
        part = Image.fromarray(heat).resize((right - left, bottom - top), Image.Resampling.BILINEAR, tuple(box))
        pixels = np.asarray(part)
        level = min(max(edge, as_score(_EDGE_OF_PEAK * as_distance(peak))), pixels.max())
        return pasted_object(pixels >= level, left, top, self.shape)._replace(label=ANOMALOUS, score=peak)

    def _edge(self) -> float:
        return as_score(_EDGE_OF_LIMIT * as_distance(self.threshold))

    @cached_property
    def _found(self) -> Objects:
        """The regions, the most anomalous first."""
        numbered, count = ndimage.label(self.heat >= self._edge(), np.ones((3, 3)))
        peaks, spans = ndimage.maximum(self.heat, numbered, np.arange(count) + 1), ndimage.find_objects(numbered)
        kept = [index for index in np.argsort(-peaks)[:_MOST_REGIONS] if float(peaks[index]) >= self.threshold]
        return Objects([self._region(numbered == index + 1, spans[index]) for index in kept], outlined=True)

    @property
    def has_regions(self) -> bool:
        return True

    def regions(self, classes: Classes) -> list[Instance]:
        return measured(self._found.instances)

    def describe(self, classes: Classes) -> AnomalyJson:
        return {"score": self.score, "anomalous": self.anomalous, "regions": self._found.describe(classes)["objects"]}

    def describe_fully(self, classes: Classes) -> AnomalyJson:
        rows, columns = self.heat.shape
        grid = self.heat
        for axis, side in enumerate(scaled((rows, columns), scale_for((rows, columns), None, _GRID_SIDE))):
            grid = np.maximum.reduceat(grid, np.arange(side) * grid.shape[axis] // side, axis)  # small peaks stay
        described = self.describe(classes)
        described["heat"] = grid.astype(float).round(3).tolist()
        return described

    def lines(self, classes: Classes) -> list[str]:
        places = [f"  {each.score:.3f} at {list(map(round, each.box))}" for each in self._found.instances]
        return [self.legend(classes)[0][1], *places]

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        return [dict(scored_class(classes, self.answers()[0], self.score)) | {"anomalous": self.anomalous}]

    def answers(self) -> list[int]:
        return [ANOMALOUS if self.anomalous else GOOD]

    def findings(self) -> list[Instance]:
        return [Instance(label, score=class_score(self.score, label)) for label in self.answers()]

    def legend(self, classes: Classes) -> Legend:
        return [(_COLOURS[label], f"{classes[label]}, score {self.score:.3f}") for label in self.answers()]

    def pictures(self) -> dict[str, Image.Image]:
        return {"heat": Image.fromarray((255 * self.heat_map()).round().astype(np.uint8))}

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        start = as_score(_TINT_FROM * as_distance(self.threshold))
        canvas.heat(((self.heat - start) / max(self.score - start, self.threshold - start, 1e-6) / 1.2).clip(0, 1))
        for each in self._found.instances:
            canvas.frame(each.box, _COLOURS[ANOMALOUS], classes[ANOMALOUS], each.score)
