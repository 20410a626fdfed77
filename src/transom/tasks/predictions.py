"""What a model says about one image, in the upright image's pixels."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Ranking:
    """The likeliest classes, best first."""

    labels: list[int]
    scores: list[float]
    unsure: bool = False  # the best score is below the threshold that was asked for


@dataclass
class Tags:
    """The classes that an image shows, best first."""

    labels: list[int]
    scores: list[float]


@dataclass
class LabelMap:
    ids: np.ndarray  # (H, W) uint8


@dataclass
class Objects:
    boxes: np.ndarray  # (n, 4): x0, y0, x1, y1
    labels: np.ndarray  # (n,)
    scores: np.ndarray  # (n,)
    masks: list[dict[str, Any]] | None = None  # COCO RLE
    verdicts: list[str] | None = None  # in a report: "found", "missed" or "false alarm"

    def select(self, keep: np.ndarray) -> "Objects":
        """The objects where `keep` (n,) is true."""
        masks = None if self.masks is None else [self.masks[index] for index in keep.nonzero()[0]]
        return Objects(self.boxes[keep], self.labels[keep], self.scores[keep], masks)


Prediction = Ranking | LabelMap | Objects
