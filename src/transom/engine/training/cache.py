"""Stages that do not train, and their maps, kept for the batches that a run replays."""

import time
from collections import deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid
from transom.tasks.features import StageNorms

_KEPT_AS = torch.bfloat16  # half the memory, with the range that Swin's few huge channels need


def frozen_layers(backbone: Pyramid, stages: int) -> nn.ModuleList:
    return nn.ModuleList([backbone.patch_embed, *list(backbone.layers)[:stages]] if stages else [])


def _kept_stages(network: nn.Module, frozen: int) -> set[int]:
    """The last frozen stage, and those before it that the head reads."""
    read = {stage for module in network.modules() if isinstance(module, StageNorms) for stage in module.stages}
    return {stage for stage in read if stage < frozen} | {frozen - 1}


def cached_bytes_a_pixel(network: nn.Module, backbone: Pyramid, frozen: int) -> float:
    values = sum(backbone.widths[stage] / (4 << stage) ** 2 for stage in _kept_stages(network, frozen))
    return values * _KEPT_AS.itemsize


class FeatureCache:
    """Takes the place of the backbone's `forward_stages`. Within `using(key)`, frozen stages run once for each key.

    The first pass gives the rounded maps too, so a resumed run, whose cache is empty, computes the same.
    """

    def __init__(self, network: nn.Module, backbone: Pyramid, frozen: int) -> None:
        self._key: Hashable = None
        self.maps: dict[Hashable, list[Tensor]] = {}
        self.seconds = deque[float](maxlen=2)  # that the frozen stages took, the last times that they ran
        self._frozen, self._kept = frozen, _kept_stages(network, frozen)
        self._all_stages, self._trained = backbone.forward_stages, list(backbone.layers)[frozen:]

    @contextmanager
    def using(self, key: Hashable) -> Iterator[None]:
        self._key = key
        try:
            yield
        finally:
            self._key = None

    @torch.no_grad()
    def _frozen_maps(self, images: Tensor) -> list[Tensor]:
        started = time.monotonic()
        maps = enumerate(self._all_stages(images, self._frozen))
        kept = [(x if stage in self._kept else x[:0]).to("cpu", _KEPT_AS, copy=True) for stage, x in maps]
        self.seconds.append(time.monotonic() - started)
        return kept

    def __call__(self, images: Tensor, count: int = 4) -> list[Tensor]:
        """(B, 3, H, W) -> the stages' maps (B, H', W', C'). Those that nothing reads are empty."""
        if self._key is None:
            return self._all_stages(images, count)
        if self._key not in self.maps:
            self.maps[self._key] = self._frozen_maps(images)
        maps = [x.to(images.device).float() for x in self.maps[self._key]]
        for stage in self._trained:
            maps.append(stage(maps[-1]))
        return maps[:count]
