"""What both detectors' networks offer."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from transom.tasks.detect.boxes import Target


class Detector(nn.Module, ABC):
    neck: nn.Module  # gives levels (B, C, H, W), each at twice the stride of the last
    score_bias: ClassVar[tuple[str, slice]]  # a parameter, and its entries that are added to the classes' logits

    def forward(
        self, images: Tensor, targets: list[Target] | None = None, box_loss: str = "l1"
    ) -> Tensor | tuple[Tensor, ...]:
        """Given targets, the loss. Otherwise the detections in one image (1, 3, H, W)."""
        return self.detect(images)[0] if targets is None else self.loss(images, targets, box_loss)

    @abstractmethod
    def loss(self, images: Tensor, targets: list[Target], box_loss: str) -> Tensor: ...

    @abstractmethod
    def detect(self, images: Tensor) -> list[tuple[Tensor, ...]]:
        """For each image, best first: boxes (n, 4), scores (n,), labels (n,), and maybe masks (n, 28, 28)."""

    @abstractmethod
    def run_counted_layers(self, images: Tensor) -> None:
        """Every layer, with as many proposals and detections as there can be."""
