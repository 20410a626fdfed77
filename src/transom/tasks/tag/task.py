"""The tagging task."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, ClassVar, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Stages
from transom.console import log
from transom.data.dataset import DataSet, Sample
from transom.errors import InputError
from transom.models.spec import ModelSpec
from transom.tasks.answers.classes import Tags
from transom.tasks.classify.transforms import ClassifySettings
from transom.tasks.classify.whole_image import WholeImageExport, WholeImageObjective, WholeImagePredictor
from transom.tasks.parts import Batch, ClassMapping, Outputs, Predictor, Resolved, Runner
from transom.tasks.pixels import Shape
from transom.tasks.ridge import Ridge
from transom.tasks.tag.evaluator import TagEvaluator
from transom.tasks.tag.metric import DEFAULT_THRESHOLD
from transom.tasks.task import Parts

_LOGIT_SPREAD = 1.5
_ENOUGH_IMAGES = 20  # of the median tag. With fewer, the backbone learns those images by heart and loses what it knew


class TagSettings(ClassifySettings):
    fine_tune: bool | None = None  # none follows from the tags' numbers of images


class TagObjective(WholeImageObjective):
    settings_type = TagSettings

    def __init__(self, predictor: Predictor[Any], settings: TagSettings, mapping: ClassMapping) -> None:
        super().__init__(predictor, settings, mapping)
        self.tunes = settings.fine_tune is not False

    @classmethod
    def settings_for_tuning(cls) -> dict[str, Any]:
        return {"fine_tune": True}

    @classmethod
    def resolve(cls, settings: ClassifySettings, data: DataSet) -> Resolved:
        if cast(TagSettings, settings).fine_tune is None:
            usual = median(Counter(tag for sample in data.splits["train"] for tag in sample.tags).values() or [0])
            settings = settings.model_copy(update={"fine_tune": usual >= _ENOUGH_IMAGES})
            if 0 < usual < _ENOUGH_IMAGES:
                log.info("the median tag has %d images, too few to fine-tune on, so only the head is fitted", usual)
        return super().resolve(settings, data)

    def target(self, sample: Sample) -> Tensor:
        target = torch.zeros(len(self.spec.classes))
        target[self.mapping.tags(sample)] = 1
        return target

    def head_from(self, fit: Ridge, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each tag's logit gets a fixed spread about its own frequency. A few examples could not show a better one."""
        gain = _LOGIT_SPREAD / (fit.left_out.std(0, correction=0) + 1e-6)
        frequency = (targets.sum(0) + 0.5) / (len(targets) + 1)
        # A spread in the logit raises the mean of a rare tag's score, and lowers that of a common one.
        centre = frequency.logit() + (frequency - 0.5) * _LOGIT_SPREAD**2
        return gain[:, None] * fit.weight, centre + gain * (fit.bias - targets.mean(0))

    def loss(self, network: nn.Module, backbone: Stages, batch: Batch[Tensor]) -> Tensor:
        (images, targets), smoothing = batch, self.settings.smoothing
        smoothed = targets * (1 - smoothing) + smoothing / len(self.spec.classes)
        return F.binary_cross_entropy_with_logits(backbone(images).float(), smoothed, reduction="sum") / len(images)


class Tagger(WholeImagePredictor[Tags]):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        if len(self.threshold) != len(spec.classes):
            raise InputError(f"class_thresholds needs one number for each of the {len(spec.classes)} classes")

    @property
    def threshold(self) -> list[float]:
        return self.spec.calibration.class_thresholds or [DEFAULT_THRESHOLD] * len(self.spec.classes)

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Tags]:
        # In float32, all confident images would tie at 1.
        ranked = run(torch.stack(list(prepared)))["logits"].double().sigmoid().sort(descending=True, stable=True)
        return [Tags(*pair) for pair in zip(ranked.indices.tolist(), ranked.values.tolist(), strict=True)]

    def answer(self, prediction: Tags, threshold: float | None = None) -> Tags:
        labels, scores = np.array(prediction.labels), np.array(prediction.scores)
        kept = scores >= (np.take(self.threshold, labels) if threshold is None else threshold)
        return Tags(labels[kept].tolist(), scores[kept].tolist())


class TagExport(WholeImageExport[Tagger]):
    calibration_keys: ClassVar = {"class_thresholds"}
    answer_axes: ClassVar = {"scores": {}, "tags": {0: "tags"}}

    def _reported(self, scores: Tensor) -> Tensor:
        return scores >= scores.new_tensor(self.predictor.threshold)

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        scores = outputs["logits"][0].float().sigmoid()
        return {"scores": scores, "tags": self._reported(scores).nonzero()[:, 0]}

    def same_answers(self, ours: Outputs, theirs: Outputs) -> Tensor:
        """Only tags that either reports count: most are absent from any image, and would hide a change."""
        left, right = (self._reported(each["logits"].sigmoid()) for each in (ours, theirs))
        return (left == right)[left | right]


TAG = Parts(TagObjective, Tagger, TagEvaluator, TagExport, Path(__file__).with_name("tag.yaml"))
