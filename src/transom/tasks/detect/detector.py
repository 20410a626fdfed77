"""What both detectors' networks offer."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.tasks.detect.boxes import Target
from transom.tasks.detect.settings import BoxHead
from transom.tasks.parts import COUNTS, Outputs
from transom.tasks.parts.predictor import ClassRows


class Detector(nn.Module, ABC):
    neck: nn.Module  # gives levels (B, C, H, W), each at twice the stride of the last
    score_bias: ClassVar[tuple[str, slice]]  # a parameter, and its entries that are added to the classes' logits

    def __init__(self, backbone: Backbone, classes: int, head: BoxHead) -> None:
        super().__init__()
        self.backbone, self.classes = backbone, classes
        self.detections, self.box_voting = head.detections, head.box_voting

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """The detections in one image (1, 3, H, W)."""
        return self.detect(self.backbone.forward_stages(images), images)[0]

    def outputs(self, maps: list[Tensor], images: Tensor) -> Outputs:
        """All the images' detections, as a `Runner` gives them."""
        found = self.detect(maps, images)
        columns = zip(("boxes", "scores", "labels", "masks"), zip(*found, strict=True), strict=False)
        counts = {COUNTS: torch.tensor([len(each[0]) for each in found])}
        return {name: torch.cat(column).cpu() for name, column in columns} | counts

    @abstractmethod
    def loss(self, maps: list[Tensor], images: Tensor, targets: list[Target], box_loss: str) -> Tensor:
        """`maps` are the backbone's. Of `images`, only the shape counts."""

    @abstractmethod
    def detect(self, maps: list[Tensor], images: Tensor) -> list[tuple[Tensor, ...]]:
        """For each image, best first: boxes (n, 4), scores (n,), labels (n,), and maybe masks (n, 28, 28)."""

    @abstractmethod
    def class_rows(self) -> ClassRows: ...

    @abstractmethod
    def run_counted_layers(self, images: Tensor) -> None:
        """Every layer, with as many proposals and detections as there can be."""
