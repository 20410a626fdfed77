"""Training a classifier."""

from collections import Counter

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Stages
from transom.data.dataset import DataSet, Sample
from transom.errors import InputError
from transom.tasks.classify.transforms import ClassifySettings
from transom.tasks.classify.whole_image import WholeImageObjective
from transom.tasks.parts import Batch, Resolved
from transom.tasks.ridge import Ridge, as_logits, balancing_weights


class ClassObjective(WholeImageObjective):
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
        return super().resolve(settings, data)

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
