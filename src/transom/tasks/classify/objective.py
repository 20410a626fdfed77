"""Training a classifier."""

from collections import Counter
from typing import Any, Literal, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Stages
from transom.data.dataset import DataSet, Sample
from transom.errors import InputError
from transom.tasks.classify.rare import RareFit, rare_class
from transom.tasks.classify.transforms import ClassifySettings
from transom.tasks.classify.whole_image import WholeImageObjective
from transom.tasks.parts import Batch, ClassMapping, Predictor, Resolved
from transom.tasks.parts.fitting import HeadFit
from transom.tasks.ridge import Ridge, as_logits, balancing_weights


class ClassSettings(ClassifySettings):
    rare_class: Literal[0, 1, "auto"] | None = None  # see `ClassHead`; "auto" follows from the classes' sizes


class ClassObjective(WholeImageObjective):
    settings_type = ClassSettings

    def __init__(self, predictor: Predictor[Any], settings: ClassifySettings, mapping: ClassMapping) -> None:
        super().__init__(predictor, settings, mapping)
        self.tunes = predictor.head.rare_class is None  # a bank holds the frozen backbone's features

    @classmethod
    def settings_for_tuning(cls) -> dict[str, Any]:
        return {"rare_class": None}

    @classmethod
    def resolve(cls, settings: ClassifySettings, data: DataSet) -> Resolved:
        """The offsets take on the classes' frequencies, so that the model does not learn them (Menon et al., 2021)."""
        if settings.class_balance and settings.class_offsets is None:
            counts = Counter(sample.label for sample in data.splits["train"])
            logs = np.log([max(1, counts[label]) for label in range(len(data.classes))])
            offsets = (settings.class_balance * (logs - logs.mean())).round(4).tolist()
            settings = settings.model_copy(update={"class_offsets": offsets})
        if settings.class_offsets and len(settings.class_offsets) != len(data.classes):
            raise InputError(f"class_offsets needs one number for each of the {len(data.classes)} classes")
        if (rare := cast(ClassSettings, settings).rare_class) == "auto":
            settings = settings.model_copy(update={"rare_class": rare_class(data.splits["train"], len(data.classes))})
        elif rare is not None and len(data.classes) != 2:
            raise InputError(f"rare_class is for two classes, and the data has {len(data.classes)}")
        return super().resolve(settings, data)

    def start_head(self, network: nn.Module) -> None:
        if self.tunes:
            super().start_head(network)

    def head_fit(self, network: nn.Module, rate: float) -> HeadFit[Any] | None:
        return super().head_fit(network, rate) if self.tunes else RareFit(self, network)

    def target(self, sample: Sample) -> Tensor:
        return F.one_hot(torch.tensor(self.mapping.label(sample)), len(self.spec.classes)).float()

    def example_weights(self, targets: Tensor) -> Tensor:
        return balancing_weights(targets.argmax(1), self.settings.class_balance)

    def head_from(self, fit: Ridge, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        return as_logits(fit, targets.argmax(1), weights)

    def loss(self, network: nn.Module, backbone: Stages, batch: Batch[Tensor]) -> Tensor:
        images, targets = batch
        logits = backbone(images).float()
        if self.settings.class_offsets:
            logits = logits + torch.tensor(self.settings.class_offsets).to(logits.device, non_blocking=True)
        return F.cross_entropy(logits, targets, label_smoothing=self.settings.smoothing)
