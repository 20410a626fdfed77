"""What a head, a task and the engine may ask of a backbone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from torch import Tensor, nn

STRIDES = (4, 8, 16, 32)


class Stages(Protocol):
    """The work of a backbone, which a cache or a compiler may take over in training."""

    def __call__(self, images: Tensor, /) -> Tensor: ...

    def forward_stages(self, images: Tensor, /) -> list[Tensor]: ...


class Backbone(nn.Module, ABC):
    """Four stages, whose maps are (B, ceil(H / stride), ceil(W / stride), width). Called, it is a classifier."""

    widths: list[int]
    strides = STRIDES
    in_chans: int
    options: dict[str, Any]  # those that fix its tensors
    shortcut: Tensor | None  # (C, C'): it adds early stages' features to what the classifier reads
    resumes_after: Sequence[int] = ()  # the numbers of stages from whose kept maps it can go on

    @abstractmethod
    def forward_stages(self, images: Tensor, count: int = 4) -> list[Tensor]:
        """(B, in_chans, H, W) -> the first `count` stages' maps."""

    def finish_stages(self, maps: list[Tensor]) -> list[Tensor]:
        """The first stages' maps -> all four."""
        return maps

    def classify(self, maps: list[Tensor]) -> Tensor:
        """The four maps -> logits (B, classes). With its classifier on, only a backbone that resumes needs this."""
        raise NotImplementedError

    @abstractmethod
    def pooled(self, images: Tensor) -> list[Tensor]:
        """(B, in_chans, H, W) -> what the classifier reads (B, C), and then what its `shortcut` reads, if any."""

    @abstractmethod
    def class_heat(self, images: Tensor, label: int) -> Tensor:
        """Where the classifier's evidence for `label` lies in `images` (1, in_chans, H, W): a coarse map (h, w)."""

    @abstractmethod
    def get_classifier(self) -> nn.Module: ...

    @abstractmethod
    def reset_classifier(self, num_classes: int) -> None: ...

    @abstractmethod
    def drop_classifier(self) -> None:
        """Remove all that follows the last map, for a dense head."""

    @abstractmethod
    def early_layers(self, stages: int) -> list[nn.Module]:
        """The stem and the first `stages` stages, to be frozen. None for 0."""

    @abstractmethod
    def parameter_depths(self) -> dict[nn.Parameter, int]:
        """For each parameter but the classifier's, how many blocks lie above it."""

    @abstractmethod
    def undecayed_parameters(self) -> set[nn.Parameter]:
        """Matrices that weight decay must leave alone, such as tables of positions."""

    @abstractmethod
    def set_grad_checkpointing(self, enable: bool = True) -> None: ...


def backbone_of(network: nn.Module) -> Backbone:
    return next(module for module in network.modules() if isinstance(module, Backbone))
