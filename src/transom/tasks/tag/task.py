"""The tagging task."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from transom.data.dataset import Sample
from transom.errors import InputError
from transom.models.spec import ModelSpec
from transom.tasks.answers.predictions import Prediction, Tags
from transom.tasks.base import ClassMapping, Outputs, Picture, Review, Runner, Scores, class_keys
from transom.tasks.classify.transforms import ClassifySettings
from transom.tasks.classify.whole_image import WholeImageTask
from transom.tasks.pixels import Shape
from transom.tasks.scoring.thresholds import rates
from transom.tasks.tag import metric
from transom.tasks.tag.probe import fit_tags

_WORST_SHOWN = 24


class Tag(WholeImageTask):
    name = "tag"
    score_key = "map"
    calibration_keys: ClassVar = {"class_thresholds"}
    answer_axes: ClassVar = {"scores": {}, "tags": {0: "tags"}}
    worst_title = "The worst images"

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        if len(self.threshold) != len(spec.classes):
            raise InputError(f"class_thresholds needs one number for each of the {len(spec.classes)} classes")

    def target(self, sample: Sample, mapping: ClassMapping) -> Tensor:
        return torch.from_numpy(self._truth([sample], mapping)[0]).float()

    def _truth(self, samples: Sequence[Sample], mapping: ClassMapping) -> np.ndarray:
        """(images, classes): true where an image has a tag."""
        truth = np.zeros((len(samples), len(self.spec.classes)), bool)
        for row, sample in zip(truth, samples, strict=True):
            row[[mapping.classes[tag] for tag in sample.tags]] = True
        return truth

    def fit_head(self, layer: nn.Linear, features: Tensor, targets: Tensor) -> None:
        fit_tags(layer, features, targets)

    def loss(self, network: nn.Module, batch: tuple[Tensor, Tensor], settings: ClassifySettings) -> Tensor:
        images, targets = batch
        smoothed = targets * (1 - settings.smoothing) + settings.smoothing / len(self.spec.classes)
        return F.binary_cross_entropy_with_logits(network(images).float(), smoothed, reduction="sum") / len(images)

    @property
    def threshold(self) -> list[float]:
        return self.spec.calibration.class_thresholds or [metric.DEFAULT_THRESHOLD] * len(self.spec.classes)

    def predict(self, run: Runner, prepared: Sequence[Tensor]) -> list[Prediction]:
        # In float32, all confident images would tie at 1.
        ranked = run(torch.stack(list(prepared)))["logits"].double().sigmoid().sort(descending=True, stable=True)
        return [Tags(*pair) for pair in zip(ranked.indices.tolist(), ranked.values.tolist(), strict=True)]

    def answer(self, prediction: Tags, threshold: float | None = None) -> Tags:
        labels, scores = np.array(prediction.labels), np.array(prediction.scores)
        kept = scores >= (np.take(self.threshold, labels) if threshold is None else threshold)
        return Tags(labels[kept].tolist(), scores[kept].tolist())

    def measure(self, sample: Sample, mapping: ClassMapping, prediction: Tags) -> np.ndarray:
        """The scores (classes,), in the classes' order."""
        return np.array(prediction.scores)[np.argsort(prediction.labels)]

    def calibrated(
        self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[np.ndarray]
    ) -> tuple[Self, Sequence[np.ndarray]]:
        thresholds = metric.best_thresholds(np.stack(measures), self._truth(samples, mapping))
        return self.with_calibration(class_thresholds=thresholds), measures

    def summarise(self, samples: Sequence[Sample], mapping: ClassMapping, measures: Sequence[np.ndarray]) -> Scores:
        scores, truth, keys = np.stack(measures), self._truth(samples, mapping), class_keys(self.spec.classes)
        counts = metric.count(scores, truth, self.threshold)
        commonest = [label for label in np.argsort(-counts[2], kind="stable") if counts[2, label]]
        curves = {keys[label]: metric.precision_and_recall(scores[:, label], truth[:, label]) for label in commonest}
        per_class: dict[str, dict] = {
            key: {"ap": metric.average_precision(*curves[key]) if key in curves else None, "threshold": threshold}
            | rates(*own)
            | {"images": int(own[2])}
            for key, threshold, own in zip(keys, self.threshold, counts.T, strict=True)
        }
        mean_ap, mean_f1 = (sum(per_class[key][name] for key in curves) / max(1, len(curves)) for name in ("ap", "f1"))
        errors = self._errors(scores, truth).sum(1)
        return Scores(
            {"map": mean_ap, **rates(*counts.sum(1)), "macro_f1": mean_f1},
            per_class,
            [index for index in np.argsort(-errors, kind="stable")[:_WORST_SHOWN].tolist() if errors[index]],
            curves={key: metric.precision_curve(*curve) for key, curve in curves.items()},
            by_threshold=metric.by_threshold(scores, truth),
        )

    def _errors(self, scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """For each tag that is missed or is a false alarm, how far its score is from its label; 0 for the others."""
        return np.abs(scores - truth) * ((scores >= self.threshold) != truth)

    def _names(self, chosen: np.ndarray) -> str:
        return "; ".join(self.spec.classes[label] for label in np.flatnonzero(chosen))

    def review(self, sample: Sample, mapping: ClassMapping, measure: np.ndarray) -> Review:
        """The doubt is that of the tag that is most wrong."""
        truth, reported = self._truth([sample], mapping)[0], measure >= self.threshold
        groups = {"labels": truth, "tags": reported, "missed": truth & ~reported, "false_alarms": reported & ~truth}
        row, errors = {column: self._names(chosen) for column, chosen in groups.items()}, self._errors(measure, truth)
        if not errors.any():
            return Review(row, 0.0, "")
        worst = int(errors.argmax())
        tag = f"{self.spec.classes[worst]} ({measure[worst]:.0%})"
        reason = f"labelled {tag}, but it is not found" if truth[worst] else f"{tag} is found, but is not labelled"
        return Review(row, float(errors[worst]), reason)

    def pictures(self, sample: Sample, mapping: ClassMapping, prediction: Tags) -> list[Picture]:
        row = self.review(sample, mapping, self.measure(sample, mapping, prediction)).row
        parts = {"Labels": row["labels"] or "none", "Missed": row["missed"], "False alarms": row["false_alarms"]}
        return [Picture(" ".join(f"{title}: {names}." for title, names in parts.items() if names))]

    def _reported(self, scores: Tensor) -> Tensor:
        return scores >= scores.new_tensor(self.threshold)

    def final_outputs(self, outputs: Outputs, shape: Shape) -> Outputs:
        scores = outputs["logits"][0].float().sigmoid()
        return {"scores": scores, "tags": self._reported(scores).nonzero()[:, 0]}

    def same_answers(self, ours: Outputs, theirs: Outputs) -> Tensor:
        """Only tags that either reports count: most are absent from any image, and would hide a change."""
        left, right = (self._reported(each["logits"].sigmoid()) for each in (ours, theirs))
        return (left == right)[left | right]
