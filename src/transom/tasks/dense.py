"""What segmenters and detectors share: they see the whole image, at a scale of their own."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from transom.console import log
from transom.models.spec import ModelSpec
from transom.tasks.base import Task
from transom.tasks.features import last_norm
from transom.tasks.pixels import normalise, pad_to, resize, scale_for, scaled, shape_of
from transom.tasks.scale import scale_notice, working_shape

_LONGEST_EMBEDDED = 896


class DenseTask(Task):
    preprocessing_keys: ClassVar = {"size", "max_size", "scale", "trained_sizes", "tile"}
    worst_title = "The worst images"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self._scale_noticed = False

    def prepare(self, image: Tensor) -> Tensor:
        if not self._scale_noticed and (notice := scale_notice(shape_of(image), self.spec.preprocessing)):
            self._scale_noticed = True
            log.warning("warning: %s", notice)
        return image

    def needs_tiles(self, image: Tensor) -> bool:
        preprocessing = self.spec.preprocessing
        return max(working_shape(shape_of(image), preprocessing)) > (preprocessing.tile or math.inf)

    def resized(self, image: Tensor, zoom: float = 1) -> Tensor:
        """(3, H, W) at `zoom` times the working scale."""
        preprocessing = self.spec.preprocessing
        return resize(image, working_shape(shape_of(image), preprocessing, zoom), preprocessing)

    def normalised(self, pixels: Tensor) -> Tensor:
        """A resized image, or a tile of it, as the network takes it."""
        preprocessing = self.spec.preprocessing
        pixels = normalise(pixels, preprocessing)
        return pad_to(pixels, preprocessing.fixed_shape) if preprocessing.fixed_shape else pixels

    def network_input(self, image: Tensor) -> Tensor:
        return self.normalised(self.resized(image))

    def embed(self, network: nn.Module, prepared: Sequence[Tensor]) -> Tensor:
        backbone, norm, preprocessing = self.backbone_of(network), last_norm(network), self.spec.preprocessing
        device, vectors = next(network.parameters()).device, []
        for image in prepared:
            shape = working_shape(shape_of(image), preprocessing)
            pixels = resize(image, scaled(shape, scale_for(shape, None, _LONGEST_EMBEDDED)), preprocessing)
            last = backbone.forward_stages(normalise(pixels, preprocessing)[None].to(device))[-1]
            vectors.append(norm(last).float().mean((1, 2)).cpu())
        return torch.cat(vectors)
