"""A fitted head, answering from kept features."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
import torch
from PIL import Image

from transom.backbones.protocol import backbone_of
from transom.data.dataset import Sample
from transom.registry import listed
from transom.tasks.answers.base import Prediction
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.parts import ClassMapping, Outputs
from transom.tasks.parts.fitting import Features, HeadFit
from transom.tasks.scale import working_shape
from transom.tasks.task import Task
from transom.web.label.saving.labels import WHOLE_IMAGE, ImageLabel


class Head:
    """Once it is handed out it never changes, so any thread may ask it."""

    labels = 0  # the number of images that it was fitted on
    updates = 0  # in all its rounds
    is_finished = True  # or else another round on the same labels would gain

    def __init__(
        self, task: Task, fit: HeadFit[Any], mapping: ClassMapping, features: Callable[[Sample], Features]
    ) -> None:
        self._fit, self._features, self._predictor = fit, features, task.predictor
        self.kind, self.classes, self.evaluator = listed(task.name).labels, task.spec.classes, task.evaluator(mapping)

    def classless_weights(self) -> dict[str, torch.Tensor]:
        """Those of the head that hold for any classes."""
        network = self._fit.network
        others = {
            each for part in (backbone_of(network), *self._predictor.class_rows(network)) for each in part.parameters()
        }
        return {name: each for name, each in network.named_parameters() if each not in others}

    @torch.no_grad()
    def _outputs(self, sample: Sample) -> Outputs:
        size = sample.shape if self.kind in WHOLE_IMAGE else working_shape(sample.shape, self._fit.preprocessing)
        return self._fit.outputs(self._features(sample), size)

    def _predict(self, sample: Sample) -> Prediction:
        if self.kind in WHOLE_IMAGE:  # `HeadFit.guess` would crop a blank image, which takes longer than the head
            return self._predictor.predict(lambda _: self._outputs(sample), [torch.zeros(1)])[0]
        height, width = (2 * side for side in working_shape(sample.shape, self._fit.preprocessing))
        if self.kind == "boxes" or height >= sample.shape[0]:
            return self._fit.guess(self._features(sample), sample)
        # Logits at a camera's size would take seconds, and hold no more detail.
        coarse = cast(LabelMap, self._fit.guess(self._features(sample), Sample("", shape=(height, width))))
        return LabelMap(np.asarray(Image.fromarray(coarse.ids).resize(sample.shape[::-1], Image.Resampling.NEAREST)))

    def measure(self, sample: Sample) -> Any:
        return self.evaluator.measure(sample, self._predict(sample))

    def guess(self, sample: Sample) -> tuple[ImageLabel, float | None]:
        """With its score, where it is one class."""
        answer = self._predictor.answer(self._predict(sample))
        findings = answer.findings() if self.kind == "classes" else []
        return ImageLabel.of_answer(answer, self.classes), findings[0].score if findings else None

    def doubts(self, samples: Sequence[Sample]) -> np.ndarray:
        """(n,): higher where its decisions were closer."""
        return np.array([self._doubt(self._outputs(sample)) for sample in samples])

    def _doubt(self, outputs: Outputs) -> float:
        if self.kind == "boxes":
            scores = outputs["scores"].float()
            return float((scores * (1 - scores)).square().sum())
        logits = next(iter(outputs.values()))[0].float()
        if self.kind == "tags":
            return -float(logits.abs().min())
        best = logits.softmax(0).topk(min(2, len(logits)), 0).values
        return -float((best[0] - best[-1]).mean())
