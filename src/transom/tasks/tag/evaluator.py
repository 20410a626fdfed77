"""Scoring a tagger. An image's measure is its scores (classes,), in the classes' order."""

from collections.abc import Sequence
from typing import Self, cast

import numpy as np

from transom.data.dataset import Sample, class_keys
from transom.tasks.answers.classes import Tags
from transom.tasks.parts import Baseline, Doubt, Evaluator, Picture, Review, Scores, Weighable
from transom.tasks.scoring.thresholds import rates
from transom.tasks.scoring.weighted import mean_of_present
from transom.tasks.tag import metric

_WORST_SHOWN = 24


class TagEvaluator(Evaluator[Tags, np.ndarray]):
    score_key = "map"

    @property
    def threshold(self) -> list[float]:
        return cast(list[float], self.predictor.threshold)

    def _truth(self, samples: Sequence[Sample]) -> np.ndarray:
        """(images, classes): true where an image has a tag."""
        truth = np.zeros((len(samples), len(self.spec.classes)), bool)
        for row, sample in zip(truth, samples, strict=True):
            row[self.mapping.tags(sample)] = True
        return truth

    def measure(self, sample: Sample, prediction: Tags) -> np.ndarray:
        scores = np.array(prediction.scores)[np.argsort(prediction.labels)]
        return scores * np.isin(np.arange(len(scores)), self.mapping.classes)  # the data cannot judge other tags

    def calibrated(
        self, samples: Sequence[Sample], measures: Sequence[np.ndarray]
    ) -> tuple[Self, Sequence[np.ndarray]]:
        thresholds = metric.best_thresholds(np.stack(measures), self._truth(samples))
        return self._with_calibration(class_thresholds=thresholds), measures

    def summarise(self, samples: Sequence[Sample], measures: Sequence[np.ndarray]) -> Scores:
        scores, truth, keys = np.stack(measures), self._truth(samples), class_keys(self.spec.classes)
        counts, shared = metric.count(scores, truth, self.threshold), self.mapping.shared
        commonest = [label for label in np.argsort(-counts[2], kind="stable") if counts[2, label]]
        curves = {keys[label]: metric.precision_and_recall(scores[:, label], truth[:, label]) for label in commonest}
        per_class: dict[str, dict] = {
            key: {"ap": metric.average_precision(*curves[key]) if key in curves else None, "threshold": threshold}
            | rates(*own)
            | {"images": int(own[2])}
            for label, (key, threshold, own) in enumerate(zip(keys, self.threshold, counts.T, strict=True))
            if label in shared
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

    def weighable(self, samples: Sequence[Sample], measures: Sequence[np.ndarray]) -> Weighable:
        scores, truth = np.stack(measures), self._truth(samples)
        tags = [metric.RankedTag(scores[:, label], truth[:, label]) for label in np.flatnonzero(truth.any(0))]

        def mean_ap(weights: np.ndarray) -> np.ndarray:
            each, present = np.zeros((2, len(weights), len(tags)))
            for column, tag in enumerate(tags):
                each[:, column], present[:, column] = tag.average_precision(weights), weights[:, tag.labelled].any(1)
            return mean_of_present(each, present)

        return Weighable(mean_ap)

    def baseline(self, samples: Sequence[Sample], measures: Sequence[np.ndarray]) -> Baseline | None:
        shares = self._truth(samples).mean(0)
        return Baseline(100 * shares[shares > 0].mean(), "giving every image the same tags") if shares.any() else None

    def _errors(self, scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
        """For each tag that is missed or is a false alarm, how far its score is from its label; 0 for the others."""
        return np.abs(scores - truth) * ((scores >= self.threshold) != truth)

    def _names(self, chosen: np.ndarray) -> str:
        return "; ".join(self.spec.classes[label] for label in np.flatnonzero(chosen))

    def review(self, sample: Sample, measure: np.ndarray) -> Review:
        truth, reported = self._truth([sample])[0], measure >= self.threshold
        groups = {"labels": truth, "tags": reported, "missed": truth & ~reported, "false_alarms": reported & ~truth}
        row, errors = {column: self._names(chosen) for column, chosen in groups.items()}, self._errors(measure, truth)
        doubts = []
        for label in np.flatnonzero(errors).tolist():
            tag, weight = f"{self.spec.classes[label]} ({measure[label]:.0%})", float(errors[label])
            if truth[label]:
                doubts.append(Doubt(weight, f"labelled {tag}, but it is not found", label))
            else:
                doubts.append(Doubt(weight, f"{tag} is found, but is not labelled"))
        return Review(row, doubts)

    def pictures(self, sample: Sample, prediction: Tags) -> list[Picture]:
        row = self.review(sample, self.measure(sample, prediction)).row
        parts = {"Labels": row["labels"] or "none", "Missed": row["missed"], "False alarms": row["false_alarms"]}
        return [Picture(" ".join(f"{title}: {names}." for title, names in parts.items() if names))]
