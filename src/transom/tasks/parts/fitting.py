"""Fitting a head on what a frozen backbone saw in one pass."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.data.dataset import Sample
from transom.models.spec import Preprocessing
from transom.tasks.answers.base import Prediction
from transom.tasks.parts.predictor import Outputs, Predictor
from transom.tasks.pixels import Shape, resize, shape_of

Features = list[Tensor]  # of one image, on the CPU. They depend on no label, class or head
Target = TypeVar("Target")
_WARMUP, _LEAST_VIEWS = 0.06, 12


class View(NamedTuple):
    """A part of an image, resized and maybe mirrored."""

    rows: slice
    columns: slice
    size: Shape
    mirrored: bool = False

    @classmethod
    def whole(cls, shape: Shape, size: Shape, mirrored: bool = False) -> "View":
        return cls(slice(0, shape[0]), slice(0, shape[1]), size, mirrored)

    def of(self, image: Tensor, preprocessing: Preprocessing) -> Tensor:
        """(3, H, W) -> (3, *size)."""
        pixels = resize(image[:, self.rows, self.columns], self.size, preprocessing)
        return pixels.flip(2) if self.mirrored else pixels


class HeadFit(ABC, Generic[Target]):
    """`keep` each view's features with its target, then `fit`. That goes on from the head as it stands."""

    batch_size = 1  # views for the backbone at a time; above 1, all have one size
    pass_share: float = 0.5  # of a short time, for the backbone's pass. The updates take the rest

    def __init__(self, predictor: Predictor[Any], network: nn.Module) -> None:
        self.predictor, self.network = predictor, network
        self.preprocessing, self.device = predictor.spec.preprocessing, next(network.parameters()).device
        self.kept: list[Any] = []

    def views_worth_taking(self, sample: Sample) -> int:
        return 1

    def least_views(self) -> int:
        """From fewer, it would not learn."""
        return max(_LEAST_VIEWS, 2 * len(self.predictor.spec.classes))

    @abstractmethod
    def view(self, sample: Sample, number: int) -> tuple[Tensor, Target]:
        """A normalised image (3, H, W) and its target.

        View 0 of an image that needs no tiles is the predictor's `network_input`. Others may be random.
        """

    @abstractmethod
    def target(self, sample: Sample) -> Target:
        """That of the `network_input`, for features that were kept before the image had labels."""

    @torch.no_grad()
    def features(self, images: Tensor) -> list[Features]:
        """(B, 3, H, W) -> each image's four maps (H', W', C). bf16 has the range that Swin's few huge channels need."""
        maps = backbone_of(self.network).forward_stages(images.to(self.device))
        return [[x[index].to("cpu", torch.bfloat16, copy=True) for x in maps] for index in range(len(images))]

    def keep(self, features: Features, target: Target, number: int = 0) -> None:
        """Add to `kept` what `fit` needs of a view of that `number`: tensors, in any nesting."""
        self.kept.append((features, target))

    def usual_steps(self) -> int:
        """How many updates suit what is kept. A fit in closed form needs none."""
        return 0

    @abstractmethod
    def fit(self, progress: Iterable[float], precision: str = "fp32") -> None:
        """Make an update for each of `progress`, which rises from 0 towards 1 and sets the rate."""

    @abstractmethod
    def outputs(self, features: Features, size: Shape) -> Outputs:
        """What the task's runner gives for the view of `size` that had these features."""

    @torch.no_grad()
    def guess(self, features: Features, sample: Sample) -> Prediction:
        """`predict`'s result, from the features of view 0."""
        blank = self.predictor.prepare(torch.zeros(3, *sample.shape, dtype=torch.uint8))
        return self.predictor.predict(lambda images: self.outputs(features, shape_of(images)), [blank])[0]


def set_rate(optimizers: Sequence[torch.optim.Optimizer], peak: float, progress: float) -> None:
    """A brief warm-up, then half a cosine."""
    rate = peak * min(0.1 + progress / _WARMUP, (1 + math.cos(math.pi * progress)) / 2)
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        group["lr"] = rate
