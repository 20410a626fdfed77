"""Training a segmenter."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from transom.backbones.protocol import Stages
from transom.data.dataset import DataSet, Sample
from transom.errors import InputError
from transom.models.spec import Preprocessing
from transom.tasks.parts import Batch, Objective, Resolved
from transom.tasks.pixels import Shape
from transom.tasks.scale import measure_sizes
from transom.tasks.segment.defaults import balanced_weights, scale_for_detail, tile_for
from transom.tasks.segment.losses import cross_entropy, dice, spaced
from transom.tasks.segment.point_fit import PointFit
from transom.tasks.segment.point_head import PointNet
from transom.tasks.segment.transforms import SegmentSettings, augment
from transom.tasks.segment.upernet import AUXILIARY_STRIDE, STRIDE, UPerNet, to_pixels


class MaskObjective(Objective[SegmentSettings, Tensor, Tensor]):
    settings_type = SegmentSettings

    @classmethod
    def resolve(cls, settings: SegmentSettings, data: DataSet) -> Resolved:
        weights, offsets = settings.class_weights, settings.class_offsets
        if weights is None and settings.class_balance:
            weights = balanced_weights(data, settings.class_balance)
            # A weight multiplies its class's odds, which fattens thin classes. An offset takes that on itself.
            offsets = offsets or np.log(weights).round(4).tolist()
        per_class = {"class_weights": weights, "class_offsets": offsets}
        for key, values in per_class.items():
            if values and len(values) != len(data.classes):
                raise InputError(f"{key} needs one number for each of the {len(data.classes)} classes")
        scale = settings.scale or (1 if settings.short_side else scale_for_detail(data))
        preprocessing = Preprocessing(
            size=settings.short_side,
            max_size=settings.long_side,
            scale=scale,
            trained_sizes=None if settings.short_side else measure_sizes([s.shape for s in data.splits["train"]]),
            interpolation="bilinear",
        )
        tile = {"tile": settings.tile or tile_for(data, preprocessing)}
        chosen = settings.model_copy(update=per_class | tile | {"scale": scale})
        return Resolved(chosen, preprocessing.model_copy(update=tile))

    @classmethod
    def settings_for(cls, preprocessing: Preprocessing) -> dict[str, Any]:
        sizes = {"short_side": preprocessing.size, "long_side": preprocessing.max_size, "scale": preprocessing.scale}
        return sizes | ({"tile": preprocessing.tile} if preprocessing.tile else {})

    def start_head(self, network: nn.Module) -> None:
        if self.settings.class_offsets and isinstance(network, UPerNet):
            bias = network.get_parameter("head.classifier.1.bias").detach()
            bias -= bias.new_tensor(self.settings.class_offsets)

    def head_fit(self, network: nn.Module, rate: float) -> PointFit | None:
        if not isinstance(network, PointNet):
            return None
        return PointFit(self.predictor, network, self.mapping, self.settings, rate)

    def example_shape(self, samples: Sequence[Sample]) -> Shape:
        return self.settings.image_size, self.settings.image_size

    def example(self, sample: Sample) -> tuple[Tensor, Tensor]:
        preprocessing = self.spec.preprocessing
        return augment(sample.image(preprocessing), self.mapping.mask(sample), self.settings, preprocessing)

    def collate(self, examples: list[tuple[Tensor, Tensor]]) -> Batch[Tensor]:
        images, ids = zip(*examples, strict=True)
        return torch.stack(images), torch.stack(ids)

    def loss(self, network: nn.Module, backbone: Stages, batch: Batch[Tensor]) -> Tensor:
        (images, ids), settings = batch, self.settings
        weights, offsets = (
            torch.tensor(values).to(images.device, non_blocking=True) if values else None
            for values in (settings.class_weights, settings.class_offsets)
        )
        main, *auxiliary = cast(PointNet | UPerNet, network).heads(backbone.forward_stages(images))
        main = main if offsets is None else main + offsets[:, None, None]
        ids = spaced(ids, settings.loss_spacing).long()
        main = to_pixels(main.float(), ids, STRIDE / settings.loss_spacing)
        loss = cross_entropy(main, ids, weights)
        for logits in auxiliary:
            logits = to_pixels(logits.float(), ids, AUXILIARY_STRIDE / settings.loss_spacing)
            loss = loss + settings.auxiliary_weight * cross_entropy(logits, ids, weights)
        return loss + settings.dice_weight * dice(main, ids) if settings.dice_weight else loss
