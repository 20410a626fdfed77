"""The classification task."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from transom.errors import InputError
from transom.models.spec import ModelSpec
from transom.tasks.answers.classes import Ranking
from transom.tasks.classify.calibration import chosen_class
from transom.tasks.classify.evaluator import TOP, ClassEvaluator
from transom.tasks.classify.objective import ClassObjective
from transom.tasks.classify.whole_image import WholeImageExport, WholeImagePredictor
from transom.tasks.parts import Outputs, Runner
from transom.tasks.parts.export import Axes
from transom.tasks.pixels import Shape
from transom.tasks.task import Parts

_RANKED = 32  # classes kept for each image: enough to fit a temperature on


class Classifier(WholeImagePredictor[Ranking]):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.class_thresholds = spec.calibration.class_thresholds  # 0 for a class that has none
        if self.class_thresholds and len(self.class_thresholds) != len(spec.classes):
            raise InputError(f"class_thresholds needs one number for each of the {len(spec.classes)} classes")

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
