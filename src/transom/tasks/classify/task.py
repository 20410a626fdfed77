"""The classification task."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.backbones.protocol import Stages
from transom.data.dataset import Sample
from transom.tasks.answers.classes import Ranking
from transom.tasks.classify.evaluator import TOP, ClassEvaluator
from transom.tasks.classify.probe import fit_linear
from transom.tasks.classify.whole_image import WholeImageExport, WholeImageObjective, WholeImagePredictor
from transom.tasks.parts import Batch, Outputs, Runner
from transom.tasks.pixels import Shape
from transom.tasks.task import Parts

_RANKED = 32  # classes kept for each image: enough to fit a temperature on


class ClassObjective(WholeImageObjective):
    def target(self, sample: Sample) -> Tensor:
        return F.one_hot(torch.tensor(self.mapping.label(sample)), len(self.spec.classes)).float()

    def fit_head(self, layer: nn.Linear, features: Tensor, targets: Tensor) -> None:
        fit_linear(layer, features, targets)

    def loss(self, network: nn.Module, backbone: Stages, batch: Batch[Tensor]) -> Tensor:
        images, targets = batch
        return F.cross_entropy(backbone(images).float(), targets, label_smoothing=self.settings.smoothing)


class Classifier(WholeImagePredictor[Ranking]):
    def scores(self, outputs: Outputs) -> Tensor:
        """(B, classes)."""
        return (outputs["logits"].float() / self.spec.calibration.temperature).softmax(1)

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Ranking]:
        best = self.scores(run(torch.stack(list(prepared)))).topk(min(_RANKED, len(self.spec.classes)))
        return [Ranking(*pair) for pair in zip(best.indices.tolist(), best.values.tolist(), strict=True)]

    def answer(self, prediction: Ranking, threshold: float | None = None) -> Ranking:
        return Ranking(prediction.labels[:TOP], prediction.scores[:TOP], prediction.scores[0] < (threshold or 0))


class ClassExport(WholeImageExport[Classifier]):
    calibration_keys: ClassVar = {"temperature"}
    answer_axes: ClassVar = {"scores": {}}

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        return {"scores": self.predictor.scores(outputs)[0]}


CLASSIFY = Parts(ClassObjective, Classifier, ClassEvaluator, ClassExport, Path(__file__).with_name("classify.yaml"))
