"""The maps of stages that do not train, kept for the batches that a run replays."""

import time
from collections import deque
from collections.abc import Hashable

import torch
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.tasks.features import StageNorms

_KEPT_AS = torch.bfloat16  # half the memory, with the range that Swin's few huge channels need


def _kept_stages(network: nn.Module, frozen: int) -> set[int]:
    """The last frozen stage, and those before it that the head reads."""
    read = {stage for module in network.modules() if isinstance(module, StageNorms) for stage in module.stages}
    if backbone_of(network).shortcut is not None:
        read = {0, 1, 2}
    return {stage for stage in read if stage < frozen} | {frozen - 1}


def cached_bytes_a_pixel(network: nn.Module, frozen: int) -> float:
    backbone = backbone_of(network)
    values = sum(backbone.widths[stage] / backbone.strides[stage] ** 2 for stage in _kept_stages(network, frozen))
    return values * _KEPT_AS.itemsize


class CachedBackbone(nn.Module):
    """Stands for a network's backbone in training. Its frozen stages run once for each value of `key`.

    The first pass gives the rounded maps too, so a resumed run, whose cache is empty, computes the same.
    """

    def __init__(self, network: nn.Module, frozen: int) -> None:
        super().__init__()
        self.backbone, self.frozen, self._kept = backbone_of(network), frozen, _kept_stages(network, frozen)
        self.key: Hashable = None
        self.maps: dict[Hashable, list[Tensor]] = {}
        self.seconds = deque[float](maxlen=2)  # that the frozen stages took, the last times that they ran

    @torch.no_grad()
    def _frozen_maps(self, images: Tensor) -> list[Tensor]:
        started = time.monotonic()
        maps = enumerate(self.backbone.forward_stages(images, self.frozen))
        kept = [(x if stage in self._kept else x[:0]).to("cpu", _KEPT_AS, copy=True) for stage, x in maps]
        self.seconds.append(time.monotonic() - started)
        return kept

    def forward_stages(self, images: Tensor) -> list[Tensor]:
        """(B, 3, H, W) -> the stages' maps (B, H', W', C'). Those that nothing reads are empty."""
        if self.key not in self.maps:
            self.maps[self.key] = self._frozen_maps(images)
        return self.backbone.finish_stages([x.to(images.device).float() for x in self.maps[self.key]])

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone.classify(self.forward_stages(images))
