"""What both detectors' networks offer."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.tasks.detect.boxes import Target
from transom.tasks.detect.settings import BoxHead


class Detector(nn.Module, ABC):
    neck: nn.Module  # gives levels (B, C, H, W), each at twice the stride of the last
    score_bias: ClassVar[tuple[str, slice]]  # a parameter, and its entries that are added to the classes' logits

    def __init__(self, backbone: Backbone, classes: int, head: BoxHead) -> None:
        super().__init__()
        self.backbone, self.classes = backbone, classes
        self.detections, self.box_voting = head.detections, head.box_voting

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """The detections in one image (1, 3, H, W)."""
        return self.detect(images)[0]

    @abstractmethod
    def loss(self, maps: list[Tensor], images: Tensor, targets: list[Target], box_loss: str) -> Tensor:
        """`maps` are the backbone's, of `images`."""

    @abstractmethod
    def detect(self, images: Tensor) -> list[tuple[Tensor, ...]]:
        """For each image, best first: boxes (n, 4), scores (n,), labels (n,), and maybe masks (n, 28, 28)."""

    @abstractmethod
    def run_counted_layers(self, images: Tensor) -> None:
        """Every layer, with as many proposals and detections as there can be."""
