"""Scoring a classifier."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from transom.data.dataset import Sample, class_keys
from transom.tasks.answers.classes import Ranking
from transom.tasks.classify import calibration
from transom.tasks.parts import Evaluator, Picture, Review, Scores, percent
from transom.tasks.scoring.confusion import most_confused

TOP = 5
_MISTAKES_SHOWN = 24


class ClassEvaluator(Evaluator[Ranking, Ranking]):
    score_key = "top1"
    worst_title = "The most confident mistakes"

    def measure(self, sample: Sample, prediction: Ranking) -> Ranking:
        return prediction

    def _are_right(self, samples: Sequence[Sample], rankings: Sequence[Ranking]) -> np.ndarray:
        pairs = zip(samples, rankings, strict=True)
        return np.array([ranking.labels[0] == self.mapping.label(sample) for sample, ranking in pairs])

    def calibrated(self, samples: Sequence[Sample], measures: Sequence[Ranking]) -> tuple[Self, list[Ranking]]:
        scores, classes = np.array([each.scores for each in measures]), len(self.spec.classes)
        factor = calibration.fit_temperature(scores, self._are_right(samples, measures), classes)
        rows = calibration.tempered(scores, classes, factor).tolist()
        fitted = self._with_calibration(temperature=self.spec.calibration.temperature * factor)
        return fitted, [Ranking(each.labels, row) for each, row in zip(measures, rows, strict=True)]

    def summarise(self, samples: Sequence[Sample], measures: Sequence[Ranking]) -> Scores:
        truths = [self.mapping.label(sample) for sample in samples]
        pairs = Counter(zip(truths, (ranking.labels[0] for ranking in measures), strict=True))
        actual, guessed = Counter(truths), Counter(ranking.labels[0] for ranking in measures)
        right, confidence = self._are_right(samples, measures), np.array([each.scores[0] for each in measures])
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

    def review(self, sample: Sample, measure: Ranking) -> Review:
        """The doubt is the margin by which the best other class beats the label."""
        truth, scores = self.mapping.label(sample), dict(zip(measure.labels, measure.scores, strict=True))
        own = scores.pop(truth, 0.0)
        label, guess = self.spec.classes[truth], self.spec.classes[measure.labels[0]]
        right = measure.labels[0] == truth
        row = {"label": label, "prediction": guess, "score": measure.scores[0], "label_score": own, "right": right}
        reason = "" if right else f"labelled {label} ({own:.0%}), but looks like {guess} ({measure.scores[0]:.0%})"
        return Review(row, (1 + max(scores.values(), default=0.0) - own) / 2, reason)

    def pictures(self, sample: Sample, prediction: Ranking) -> list[Picture]:
        truth, guess = (self.spec.classes[label] for label in (self.mapping.label(sample), prediction.labels[0]))
        return [Picture(f"{truth}, taken for {guess} ({prediction.scores[0]:.0%})")]
