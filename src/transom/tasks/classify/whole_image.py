"""What tasks share that give one logit for each class of a whole image."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from transom.backbones.protocol import Backbone, backbone_of
from transom.data.dataset import DataSet, Sample
from transom.models.spec import Preprocessing
from transom.tasks.classify.linear_fit import LinearFit
from transom.tasks.classify.transforms import ClassifySettings, augment, mix
from transom.tasks.parts import Batch, ExportSpec, Objective, Resolved, Runner
from transom.tasks.parts.export import Own
from transom.tasks.parts.fitting import HeadFit
from transom.tasks.parts.predictor import ClassRows, Predictor, Said
from transom.tasks.pixels import Shape, centre_crop, normalise
from transom.tasks.ridge import Ridge


class WholeImagePredictor(Predictor[Said]):
    def build(self, backbone: Backbone) -> nn.Module:
        return backbone

    def class_rows(self, network: nn.Module) -> ClassRows:
        return {backbone_of(network).get_classifier(): torch.arange(len(self.spec.classes), device="cpu")[:, None]}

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
        return backbone_of(network).pooled(torch.stack(list(prepared)).to(device))[0].float().cpu()

    def class_heat(self, network: nn.Module, images: Tensor, label: int) -> Tensor:
        return backbone_of(network).class_heat(images, label)


class WholeImageObjective(Objective[ClassifySettings, Tensor, Tensor]):
    settings_type = ClassifySettings

    @classmethod
    def resolve(cls, settings: ClassifySettings, data: DataSet) -> Resolved:
        if settings.crop_pct is None:
            return Resolved(settings, Preprocessing(size=settings.image_size, crop_pct=1, crop_mode="squash"))
        return Resolved(settings, Preprocessing(size=settings.image_size, crop_pct=settings.crop_pct))

    @classmethod
    def settings_for(cls, preprocessing: Preprocessing) -> dict[str, Any]:
        crop_pct = None if preprocessing.crop_mode == "squash" else preprocessing.crop_pct
        return {"image_size": preprocessing.size, "crop_pct": crop_pct}

    @classmethod
    def settings_for_backbone(cls, size: int) -> dict[str, Any]:
        return {"image_size": size}

    @abstractmethod
    def target(self, sample: Sample) -> Tensor:
        """(classes,): 1 for each class of the image, and 0 for the others."""

    def example_weights(self, targets: Tensor) -> Tensor:
        """How much each of `targets` (n, classes) counts in the head's fit: (n,)."""
        return torch.ones(len(targets))

    @abstractmethod
    def head_from(self, fit: Ridge, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The weight (classes, C) and the bias that give logits, from a fit to `targets` (n, classes)."""

    def start_head(self, network: nn.Module) -> None:
        for parameter in backbone_of(network).get_classifier().parameters():
            nn.init.zeros_(parameter)

    def head_fit(self, network: nn.Module, rate: float) -> HeadFit[Any] | None:
        return LinearFit(self, network) if isinstance(backbone_of(network).get_classifier(), nn.Linear) else None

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
