"""What tasks share that give one logit for each class of a whole image."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor, nn

from transom.backbones.protocol import Backbone, backbone_of
from transom.console import progress
from transom.data.dataset import DataSet, Sample
from transom.models.spec import Preprocessing
from transom.tasks.classify.transforms import ClassifySettings, augment, mix
from transom.tasks.parts import Batch, ExportSpec, Objective, Resolved, Runner
from transom.tasks.parts.export import Own
from transom.tasks.parts.predictor import Predictor, Said
from transom.tasks.pixels import Shape, centre_crop, normalise


class WholeImagePredictor(Predictor[Said]):
    def build(self, backbone: Backbone) -> nn.Module:
        return backbone

    def runner(self, network: nn.Module) -> Runner:
        device = next(network.parameters()).device
        return lambda images: {"logits": network(images.to(device)).cpu()}

    def network_input(self, image: Tensor) -> Tensor:
        return normalise(centre_crop(image, self.spec.preprocessing), self.spec.preprocessing)

    @property
    def batch_size(self) -> int:
        return max(1, min(64, 8 * 224**2 // (self.spec.preprocessing.size or 224) ** 2))

    def embed(self, network: nn.Module, prepared: Sequence[Tensor]) -> Tensor:
        device = next(network.parameters()).device
        return backbone_of(network).pooled(torch.stack(list(prepared)).to(device)).float().cpu()

    def class_heat(self, network: nn.Module, images: Tensor, label: int) -> Tensor:
        return backbone_of(network).class_heat(images, label)


class WholeImageObjective(Objective[ClassifySettings, Tensor, Tensor]):
    settings_type = ClassifySettings

    @classmethod
    def resolve(cls, settings: ClassifySettings, data: DataSet) -> Resolved:
        if settings.crop_pct is None:
            return Resolved(settings, Preprocessing(size=settings.image_size, crop_pct=1, crop_mode="squash"))
        return Resolved(settings, Preprocessing(size=settings.image_size, crop_pct=settings.crop_pct))

    @abstractmethod
    def target(self, sample: Sample) -> Tensor:
        """(classes,): 1 for each class of the image, and 0 for the others."""

    @abstractmethod
    def fit_head(self, layer: nn.Linear, features: Tensor, targets: Tensor) -> None:
        """Set a new head from `features` (n, C) and `targets` (n, classes)."""

    @torch.no_grad()
    def start_head(self, network: nn.Module, samples: Sequence[Sample]) -> None:
        if not self.settings.probe_images:
            return
        chosen = random.Random(0).sample(range(len(samples)), min(len(samples), self.settings.probe_images))
        size, features, targets = self.predictor.batch_size, [], list[Tensor]()
        with progress("starting the head", len(chosen)) as advance:
            for start in range(0, len(chosen), size):
                batch = [samples[index] for index in chosen[start : start + size]]
                prepared = [self.predictor.prepare(each.image(self.spec.preprocessing)) for each in batch]
                features.append(self.predictor.embed(network.eval(), prepared))
                targets += map(self.target, batch)
                advance(len(batch))
        layer = cast(nn.Linear, backbone_of(network).get_classifier())
        self.fit_head(layer, torch.cat(features), torch.stack(targets))

    def example_shape(self, samples: Sequence[Sample]) -> Shape:
        return self.settings.image_size, self.settings.image_size

    def example(self, sample: Sample) -> tuple[Tensor, Tensor]:
        preprocessing = self.spec.preprocessing
        return augment(sample.image(preprocessing), self.settings, preprocessing), self.target(sample)

    def collate(self, examples: list[tuple[Tensor, Tensor]]) -> Batch[Tensor]:
        images, targets = zip(*examples, strict=True)
        return mix(torch.stack(images), torch.stack(targets), self.settings)


class _Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.network(images),)


class WholeImageExport(ExportSpec[Own]):
    output_axes: ClassVar = {"logits": {0: "batch"}}
    preprocessing_keys: ClassVar = {"size", "crop_pct", "crop_mode"}

    def module(self, network: nn.Module) -> nn.Module:
        return _Logits(network)
