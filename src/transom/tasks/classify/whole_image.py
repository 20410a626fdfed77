"""What tasks share that give one logit for each class of a whole image."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from transom.backbones.pyramid import Pyramid
from transom.console import progress
from transom.data.dataset import DataSet, Sample
from transom.models.spec import Preprocessing
from transom.tasks.base import ClassMapping, Resolved, Task
from transom.tasks.classify.probe import fit_linear
from transom.tasks.classify.transforms import ClassifySettings, augment, mix
from transom.tasks.pixels import centre_crop, normalise


class _Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.network(images),)


class WholeImageTask(Task):
    settings_type = ClassifySettings
    preprocessing_keys: ClassVar = {"size", "crop_pct", "crop_mode"}
    paper_setting = 1000, (224, 224)
    output_axes: ClassVar = {"logits": {0: "batch"}}

    @classmethod
    def resolve_settings(cls, settings: ClassifySettings, data: DataSet) -> Resolved:
        if settings.crop_pct is None:
            return Resolved(settings, {}, Preprocessing(size=settings.image_size, crop_pct=1, crop_mode="squash"))
        return Resolved(settings, {}, Preprocessing(size=settings.image_size, crop_pct=settings.crop_pct))

    def build(self, backbone: Pyramid) -> nn.Module:
        return backbone

    @abstractmethod
    def target(self, sample: Sample, mapping: ClassMapping) -> Tensor:
        """(classes,): 1 for each class of the image, and 0 for the others."""

    def fit_head(self, layer: nn.Linear, features: Tensor, targets: Tensor) -> None:
        """Set a new head from `features` (n, C) and `targets` (n, classes)."""
        fit_linear(layer, features, targets)

    @torch.no_grad()
    def start_head(
        self, network: nn.Module, samples: Sequence[Sample], mapping: ClassMapping, settings: ClassifySettings
    ) -> None:
        if not settings.probe_images:
            return
        chosen = random.Random(0).sample(range(len(samples)), min(len(samples), settings.probe_images))
        size, features, targets = self.predict_batch_size(), [], []
        with progress("starting the head", len(chosen)) as advance:
            for start in range(0, len(chosen), size):
                batch = [samples[index] for index in chosen[start : start + size]]
                prepared = [self.prepare(each.image(self.spec.preprocessing)) for each in batch]
                features.append(self.embed(network.eval(), prepared))
                targets += [self.target(each, mapping) for each in batch]
                advance(len(batch))
        layer = cast(nn.Linear, self.backbone_of(network).get_classifier())
        self.fit_head(layer, torch.cat(features), torch.stack(targets))

    def example(self, sample: Sample, mapping: ClassMapping, settings: ClassifySettings) -> tuple[Tensor, Tensor]:
        preprocessing = self.spec.preprocessing
        return augment(sample.image(preprocessing), settings, preprocessing), self.target(sample, mapping)

    def collate(self, examples: list[tuple[Tensor, Tensor]], settings: ClassifySettings) -> tuple[Tensor, Tensor]:
        images, targets = zip(*examples, strict=True)
        return mix(torch.stack(images), torch.stack(targets), settings)

    def exported(self, network: nn.Module) -> nn.Module:
        return _Logits(network)

    def network_input(self, image: Tensor) -> Tensor:
        return normalise(centre_crop(image, self.spec.preprocessing), self.spec.preprocessing)

    def prepare(self, image: Tensor) -> Tensor:
        return self.network_input(image)

    def predict_batch_size(self) -> int:
        return max(1, min(64, 8 * 224**2 // (self.spec.preprocessing.size or 224) ** 2))

    def embed(self, network: nn.Module, prepared: Sequence[Tensor]) -> Tensor:
        backbone, device = self.backbone_of(network), next(network.parameters()).device
        last = backbone.forward_features(torch.stack(list(prepared)).to(device))
        return backbone.forward_head(last, pre_logits=True).float().cpu()
