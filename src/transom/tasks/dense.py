"""What segmenters and detectors share: they see the whole image, at a scale of their own."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from transom.backbones.protocol import backbone_of
from transom.console import log
from transom.tasks.features import last_norm
from transom.tasks.parts.predictor import Predictor, Said
from transom.tasks.pixels import normalise, resize, scale_for, scaled, shape_of
from transom.tasks.scale import as_input, at_working_scale, scale_notice, working_shape

SIZE_KEYS = {"size", "max_size", "scale", "trained_sizes", "tile"}  # of `Preprocessing`
_LONGEST_EMBEDDED = 896


class DensePredictor(Predictor[Said]):
    _scale_noticed = False

    def prepare(self, image: Tensor) -> Tensor:
        if not self._scale_noticed and (notice := scale_notice(shape_of(image), self.spec.preprocessing)):
            self._scale_noticed = True
            log.warning("warning: %s", notice)
        return image

    def _needs_tiles(self, image: Tensor) -> bool:
        preprocessing = self.spec.preprocessing
        return max(working_shape(shape_of(image), preprocessing)) > (preprocessing.tile or math.inf)

    def network_input(self, image: Tensor) -> Tensor:
        return as_input(at_working_scale(image, self.spec.preprocessing), self.spec.preprocessing)

    def embed(self, network: nn.Module, prepared: Sequence[Tensor]) -> Tensor:
        backbone, norm, preprocessing = backbone_of(network), last_norm(network), self.spec.preprocessing
        device, vectors = next(network.parameters()).device, []
        for image in prepared:
            shape = working_shape(shape_of(image), preprocessing)
            pixels = resize(image, scaled(shape, scale_for(shape, None, _LONGEST_EMBEDDED)), preprocessing)
            last = backbone.forward_stages(normalise(pixels, preprocessing)[None].to(device))[-1]
            vectors.append(norm(last).float().mean((1, 2)).cpu())
        return torch.cat(vectors)
