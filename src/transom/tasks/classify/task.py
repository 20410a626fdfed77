"""The classification task."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.data.dataset import Sample
from transom.tasks.answers.predictions import Prediction, Ranking
from transom.tasks.base import ClassMapping, Outputs, Picture, Review, Runner, Scores, class_keys, percent
from transom.tasks.classify import calibration
from transom.tasks.classify.transforms import ClassifySettings
from transom.tasks.classify.whole_image import WholeImageTask
from transom.tasks.pixels import Shape
from transom.tasks.scoring.confusion import most_confused

TOP = 5
_RANKED = 32  # classes kept for each image: enough to fit a temperature on
_MISTAKES_SHOWN = 24


def _are_right(samples: Sequence[Sample], mapping: ClassMapping, rankings: Sequence[Ranking]) -> np.ndarray:
    pairs = zip(samples, rankings, strict=True)
    return np.array([ranking.labels[0] == mapping.classes[sample.label] for sample, ranking in pairs])


class Classify(WholeImageTask):
    name = "classify"
    score_key = "top1"
    calibration_keys: ClassVar = {"temperature"}
    answer_axes: ClassVar = {"scores": {}}
    worst_title = "The most confident mistakes"

    def target(self, sample: Sample, mapping: ClassMapping) -> Tensor:
        return F.one_hot(torch.tensor(mapping.classes[sample.label]), len(self.spec.classes)).float()

    def loss(self, network: nn.Module, batch: tuple[Tensor, Tensor], settings: ClassifySettings) -> Tensor:
        images, targets = batch
        return F.cross_entropy(network(images).float(), targets, label_smoothing=settings.smoothing)

    def _scores(self, outputs: Outputs) -> Tensor:
        """(B, classes)."""
        return (outputs["logits"].float() / self.spec.calibration.temperature).softmax(1)

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Prediction]:
        best = self._scores(run(torch.stack(list(prepared)))).topk(min(_RANKED, len(self.spec.classes)))
        return [Ranking(*pair) for pair in zip(best.indices.tolist(), best.values.tolist(), strict=True)]

    def answer(self, prediction: Ranking, threshold: float | None = None) -> Ranking:
        return Ranking(prediction.labels[:TOP], prediction.scores[:TOP], prediction.scores[0] < (threshold or 0))

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        return {"scores": self._scores(outputs)[0]}

    def calibrated(
        self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Ranking]
    ) -> tuple[Self, list[Ranking]]:
        scores, classes = np.array([each.scores for each in measures]), len(self.spec.classes)
        factor = calibration.fit_temperature(scores, _are_right(samples, mapping, measures), classes)
        rows = calibration.tempered(scores, classes, factor).tolist()
        fitted = self.with_calibration(temperature=self.spec.calibration.temperature * factor)
        return fitted, [Ranking(each.labels, row) for each, row in zip(measures, rows, strict=True)]

    def summarise(self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[Ranking]) -> Scores:
        truths = [mapping.classes[sample.label] for sample in samples]
        pairs = Counter(zip(truths, (ranking.labels[0] for ranking in measures), strict=True))
        actual, guessed = Counter(truths), Counter(ranking.labels[0] for ranking in measures)
        right, confidence = _are_right(samples, mapping, measures), np.array([each.scores[0] for each in measures])
        in_top = [truth in ranking.labels[:TOP] for truth, ranking in zip(truths, measures, strict=True)]
        keys, bins = class_keys(self.spec.classes), calibration.reliability(confidence, right)
        per_class = {
            keys[label]: {
                "top1": percent(pairs[label, label], actual[label]),
                "precision": percent(pairs[label, label], guessed[label]),
                "images": actual[label],
            }
            for label in sorted(actual)
        }
        return Scores(
            {
                "top1": 100 * int(right.sum()) / len(truths),
                "top5": 100 * float(np.mean(in_top)),
                "ece": calibration.calibration_error(bins),
            },
            per_class,
            sorted(np.flatnonzero(~right).tolist(), key=lambda index: -confidence[index])[:_MISTAKES_SHOWN],
            most_confused(pairs, keys),
            by_threshold=calibration.by_threshold(confidence, right),
            reliability=bins,
        )

    def review(self, sample: Sample, mapping: ClassMapping, measure: Ranking) -> Review:
        """The doubt is the margin by which the best other class beats the label."""
        truth, scores = mapping.classes[sample.label], dict(zip(measure.labels, measure.scores, strict=True))
        own = scores.pop(truth, 0.0)
        label, guess = self.spec.classes[truth], self.spec.classes[measure.labels[0]]
        right = measure.labels[0] == truth
        row = {"label": label, "prediction": guess, "score": measure.scores[0], "label_score": own, "right": right}
        reason = "" if right else f"labelled {label} ({own:.0%}), but looks like {guess} ({measure.scores[0]:.0%})"
        return Review(row, (1 + max(scores.values(), default=0.0) - own) / 2, reason)

    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: Ranking) -> list[Picture]:
        truth, guess = (self.spec.classes[label] for label in (mapping.classes[sample.label], prediction.labels[0]))
        return [Picture(f"{truth}, taken for {guess} ({prediction.scores[0]:.0%})")]
