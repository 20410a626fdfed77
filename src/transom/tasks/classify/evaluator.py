"""Scoring a classifier."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from transom.data.dataset import Sample, class_keys
from transom.tasks.answers.classes import Ranking
from transom.tasks.classify import calibration
from transom.tasks.parts import Baseline, Doubt, Evaluator, Picture, Review, Scores, Weighable, percent
from transom.tasks.scoring.confusion import most_confused
from transom.tasks.scoring.weighted import auroc, mean_ratio

TOP = 5
_MISTAKES_SHOWN = 24
_ENOUGH_CAUGHT = 5  # images of a rare class; fewer do not show that it is learnt


def _log_odds(rankings: Sequence[Ranking]) -> np.ndarray:
    """Of the second of two classes. Confident scores all round to 1, but the other class's stay apart."""
    logs = np.log(np.array([[each.score_of(0), each.score_of(1)] for each in rankings]).clip(min=1e-30))
    return logs[:, 1] - logs[:, 0]


class ClassEvaluator(Evaluator[Ranking, Ranking]):
    score_key = "balanced_top1"
    worst_title = "The most confident mistakes"

    def measure(self, sample: Sample, prediction: Ranking) -> Ranking:
        return prediction

    def _truths(self, samples: Sequence[Sample]) -> np.ndarray:
        return np.array([self.mapping.label(sample) for sample in samples])

    def _answers(self, measures: Sequence[Ranking]) -> tuple[np.ndarray, np.ndarray]:
        """Each image's class and its score."""
        answers = [self.predictor.answer(each) for each in measures]
        return np.array([each.labels[0] for each in answers]), np.array([each.scores[0] for each in answers])

    def calibrated(self, samples: Sequence[Sample], measures: Sequence[Ranking]) -> tuple[Self, list[Ranking]]:
        scores, classes = np.array([each.scores for each in measures]), len(self.spec.classes)
        truths = self._truths(samples)
        factor = calibration.fit_temperature(scores, truths == [each.labels[0] for each in measures], classes)
        rows = calibration.tempered(scores, classes, factor).tolist()
        tempered = [Ranking(each.labels, row) for each, row in zip(measures, rows, strict=True)]
        # A bank's border was set on the training images, each left out in turn, and they are more than these.
        has_open_border = classes == 2 and self.predictor.head.rare_class is None
        thresholds = calibration.thresholds_of_two(_log_odds(tempered), truths) if has_open_border else []
        temperature = self.spec.calibration.temperature * factor
        return self._with_calibration(temperature=temperature, class_thresholds=thresholds), tempered

    def summarise(self, samples: Sequence[Sample], measures: Sequence[Ranking]) -> Scores:
        truths, (guesses, confidence) = self._truths(samples), self._answers(measures)
        pairs, right = Counter(zip(truths.tolist(), guesses.tolist(), strict=True)), truths == guesses
        actual, guessed = Counter(truths.tolist()), Counter(guesses.tolist())
        keys, bins = class_keys(self.spec.classes), calibration.reliability(confidence, right)
        metrics = {
            "balanced_top1": 100 * float(np.mean([pairs[label, label] / count for label, count in actual.items()])),
            "top1": 100 * int(right.sum()) / len(truths),
        }
        if len(keys) > TOP:
            in_top = [truth in ranking.labels[:TOP] for truth, ranking in zip(truths, measures, strict=True)]
            metrics["top5"] = 100 * float(np.mean(in_top))
        rare_class: dict[str, Any] = {}
        if len(keys) == len(actual) == 2:
            rare = min(actual, key=lambda label: (actual[label], label))
            metrics["auroc"] = float(auroc(np.ones((1, len(truths))), _log_odds(measures), truths == 1)[0])
            own = np.array([each.score_of(rare) for each in measures])
            rare_class = {"name": keys[rare], "by_threshold": calibration.caught_by_threshold(own, truths == rare)}
        per_class = {
            keys[label]: {
                "top1": percent(pairs[label, label], actual[label]),
                "precision": percent(pairs[label, label], guessed[label]),
                "images": actual[label],
            }
            for label in sorted(actual)
        }
        if thresholds := self.spec.calibration.class_thresholds:
            for label in actual:
                per_class[keys[label]]["threshold"] = thresholds[label] or None
        return Scores(
            metrics | {"ece": calibration.calibration_error(bins)},
            per_class,
            sorted(np.flatnonzero(~right).tolist(), key=lambda index: -confidence[index])[:_MISTAKES_SHOWN],
            most_confused(pairs, keys),
            by_threshold=calibration.by_threshold(confidence, right),
            reliability=bins,
            rare_class=rare_class,
            warnings=self._warnings(actual, metrics) + self._advice(actual, pairs),
        )

    def _warnings(self, actual: Counter[int], metrics: dict[str, float]) -> list[str]:
        ((label, count),) = actual.most_common(1)
        name, share = self.spec.classes[label], 100 * count / actual.total()
        if len(actual) == 1:
            return [f"All scored images are of the class {name!r}, so the scores say nothing about the others."]
        if metrics["top1"] <= share and metrics["balanced_top1"] > 100 / len(actual) + 1e-9:
            return [
                f"By top1 the model does no better than always answering {name!r}, which gets {share:.1f}. "
                "It gains only on the rarer classes, which balanced_top1 counts alike."
            ]
        return []

    def _advice(self, actual: Counter[int], pairs: Counter[tuple[int, int]]) -> list[str]:
        """Defects differ too much to be learnt from a few, and what is normal may be learnt instead."""
        if not len(self.spec.classes) == len(actual) == 2:
            return []
        (common, many), (rare, few) = actual.most_common()
        if few > calibration.RARE * (few + many) or pairs[rare, rare] >= max(_ENOUGH_CAUGHT, few / 2):
            return []
        names = self.spec.classes
        return [
            f"The model catches {pairs[rare, rare]} of {few} images of the rare class {names[rare]!r}. If that class "
            f"is anything that departs from {names[common]!r}, `train --task anomaly` may catch more."
        ]

    def weighable(self, samples: Sequence[Sample], measures: Sequence[Ranking]) -> Weighable:
        truths = self._truths(samples)
        right, places = truths == self._answers(measures)[0], (np.arange(len(truths)), truths)
        parts, wholes = (csr_array((each, places), dtype=float) for each in (right, np.ones(len(truths))))
        return Weighable(lambda weights: mean_ratio(weights, parts, wholes), truths)

    def baseline(self, samples: Sequence[Sample], measures: Sequence[Ranking]) -> Baseline | None:
        counts = np.bincount(self._truths(samples))
        if (present := int(np.count_nonzero(counts))) < 2:
            return None
        return Baseline(100 / present, f"always answering {self.spec.classes[counts.argmax()]!r}")

    def review(self, sample: Sample, measure: Ranking) -> Review:
        """The doubt is the margin by which the best other class beats the label. No threshold changes it."""
        truth, answer, names = self.mapping.label(sample), self.predictor.answer(measure), self.spec.classes
        own, guess = measure.score_of(truth), answer.labels[0]
        row = {"label": names[truth], "prediction": names[guess], "score": answer.scores[0], "label_score": own}
        row["right"] = guess == truth
        best, score = measure.labels[0], measure.scores[0]
        if best == truth:
            return Review(row, [Doubt((1 + max(measure.scores[1:], default=0.0) - own) / 2, "")])
        reason = f"labelled {names[truth]} ({own:.0%}), but looks like {names[best]} ({score:.0%})"
        return Review(row, [Doubt((1 + score - own) / 2, reason, truth)])

    def pictures(self, sample: Sample, prediction: Ranking) -> list[Picture]:
        answer = self.predictor.answer(prediction)
        truth, guess = (self.spec.classes[label] for label in (self.mapping.label(sample), answer.labels[0]))
        verdict = "right" if truth == guess else f"taken for {guess}"
        return [Picture(f"{truth}, {verdict} ({answer.scores[0]:.0%})")]
