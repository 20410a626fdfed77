"""The classification task."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from transom.backbones.protocol import Backbone
from transom.errors import InputError
from transom.models.spec import ModelSpec
from transom.tasks.anomaly.bank import last_means
from transom.tasks.answers.classes import Ranking
from transom.tasks.classify.calibration import chosen_class
from transom.tasks.classify.evaluator import TOP, ClassEvaluator
from transom.tasks.classify.objective import ClassObjective
from transom.tasks.classify.rare import RareNet
from transom.tasks.classify.whole_image import WholeImageExport, WholeImagePredictor
from transom.tasks.parts import Outputs, Runner, Settings
from transom.tasks.parts.export import Axes
from transom.tasks.parts.predictor import ClassRows
from transom.tasks.pixels import Shape
from transom.tasks.task import Parts

_RANKED = 32  # classes kept for each image: enough to fit a temperature on


class ClassHead(Settings):
    rare_class: Literal[0, 1] | None = None  # the one that a bank of the other's patches helps to find


class Classifier(WholeImagePredictor[Ranking]):
    head_type = ClassHead
    shape_keys: ClassVar = {"rare_class"}

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.class_thresholds = spec.calibration.class_thresholds  # 0 for a class that has none
        if self.class_thresholds and len(self.class_thresholds) != len(spec.classes):
            raise InputError(f"class_thresholds needs one number for each of the {len(spec.classes)} classes")

    @property
    def has_bank(self) -> bool:
        return self.head.rare_class is not None

    def build(self, backbone: Backbone) -> nn.Module:
        return RareNet(backbone) if self.has_bank else backbone

    def class_rows(self, network: nn.Module) -> ClassRows:
        return {} if self.has_bank else super().class_rows(network)

    def embed(self, network: nn.Module, prepared: Sequence[Tensor]) -> Tensor:
        if isinstance(network, RareNet):
            return last_means(network.backbone, torch.stack(list(prepared)))
        return super().embed(network, prepared)

    def class_heat(self, network: nn.Module, images: Tensor, label: int) -> Tensor:
        if isinstance(network, RareNet):
            return network.class_heat(images, label)
        return super().class_heat(network, images, label)

    def scores(self, outputs: Outputs) -> Tensor:
        """(B, classes)."""
        return (outputs["logits"].float() / self.spec.calibration.temperature).softmax(1)

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Ranking]:
        scores = self.scores(run(torch.stack(list(prepared))))
        watched = [label for label, threshold in enumerate(self.class_thresholds) if threshold]
        first = scores.index_fill(1, torch.tensor(watched, dtype=torch.long), 2)  # those are listed at any score
        kept = first.topk(min(_RANKED + len(watched), len(self.spec.classes))).indices.sort().values
        best = scores.gather(1, kept).sort(descending=True, stable=True)
        return [
            Ranking(*pair) for pair in zip(kept.gather(1, best.indices).tolist(), best.values.tolist(), strict=True)
        ]

    def answer(self, prediction: Ranking, threshold: float | None = None) -> Ranking:
        labels, scores = list(prediction.labels), list(prediction.scores)
        if self.class_thresholds:
            place = int(chosen_class(torch.tensor(scores), torch.tensor([self.class_thresholds[i] for i in labels])))
            labels.insert(0, labels.pop(place))
            scores.insert(0, scores.pop(place))
        return Ranking(labels[:TOP], scores[:TOP], scores[0] < (threshold or 0))


class ClassExport(WholeImageExport[Classifier]):
    calibration_keys: ClassVar = {"temperature", "class_thresholds"}

    @property
    def answer_axes(self) -> Axes:
        return {"scores": {}, "label": {}} if self.predictor.class_thresholds else {"scores": {}}

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        scores = self.predictor.scores(outputs)[0]
        if not self.predictor.class_thresholds:
            return {"scores": scores}
        return {"scores": scores, "label": chosen_class(scores, scores.new_tensor(self.predictor.class_thresholds))}


CLASSIFY = Parts(ClassObjective, Classifier, ClassEvaluator, ClassExport, Path(__file__).with_name("classify.yaml"))
