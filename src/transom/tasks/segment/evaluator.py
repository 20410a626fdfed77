"""Scoring a segmenter."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from transom.data.dataset import IGNORE, Sample, class_keys
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.parts import Evaluator, Picture, Review, Scores, percent
from transom.tasks.scoring.confusion import most_confused

_WORST_SHOWN = 8

Confusion = dict[tuple[int, int], int]  # (truth, prediction) -> pixels


def _overlaps(pairs: Confusion, classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each class's pixels in the intersection, the union and the truth."""
    both, actual, guessed = np.zeros((3, classes), np.int64)
    for (truth, guess), count in pairs.items():
        both[truth] += count * (truth == guess)
        actual[truth] += count
        guessed[guess] += count
    return both, actual + guessed - both, actual


def _mean_iou(pairs: Confusion, classes: int) -> float:
    both, union, _ = _overlaps(pairs, classes)
    return 100 * float((both[union > 0] / union[union > 0]).mean()) if pairs else 0.0


class MaskEvaluator(Evaluator[LabelMap, Confusion]):
    score_key = "miou"

    def measure(self, sample: Sample, prediction: LabelMap) -> Confusion:
        truth = self.mapping.mask(sample)
        counts = np.bincount((truth.astype(np.uint16) << 8 | prediction.ids).ravel())[: IGNORE << 8]
        return {divmod(int(code), 256): int(counts[code]) for code in counts.nonzero()[0]}

    def summarise(self, samples: Sequence[Sample], measures: Sequence[Confusion]) -> Scores:
        pairs: Counter[tuple[int, int]] = Counter()
        for measure in measures:
            pairs.update(measure)
        keys = class_keys(self.spec.classes)
        both, union, actual = _overlaps(pairs, len(keys))
        scored = [index for index, measure in enumerate(measures) if measure]
        return Scores(
            {"miou": _mean_iou(pairs, len(keys)), "pixel_accuracy": percent(both.sum(), actual.sum()) or 0.0},
            {
                key: {
                    "iou": percent(both[i], union[i]),
                    "recall": percent(both[i], actual[i]),
                    "pixels": int(actual[i]),
                }
                for i, key in enumerate(keys)
            },
            sorted(scored, key=lambda index: _mean_iou(measures[index], len(keys)))[:_WORST_SHOWN],
            most_confused(pairs, keys),
        )

    def review(self, sample: Sample, measure: Confusion) -> Review:
        """The doubt is how little the prediction overlaps the mask."""
        both, _, actual = _overlaps(measure, len(self.spec.classes))
        score = _mean_iou(measure, len(self.spec.classes)) if measure else None
        row = {"miou": score, "pixel_accuracy": percent(both.sum(), actual.sum())}
        mistakes = {pair: count for pair, count in measure.items() if pair[0] != pair[1]}
        if score is None or not mistakes:
            return Review(row, 0.0, "")
        pair = max(mistakes, key=mistakes.__getitem__)
        truth, guess = (self.spec.classes[label] for label in pair)
        reason = f"{mistakes[pair] / actual.sum():.0%} of its pixels are labelled {truth}, but look like {guess}"
        return Review(row, 1 - score / 100, reason)

    def pictures(self, sample: Sample, prediction: LabelMap) -> list[Picture]:
        truth = LabelMap(self.mapping.mask(sample))
        score = _mean_iou(self.measure(sample, prediction), len(self.spec.classes))
        return [Picture("image"), Picture("truth", truth), Picture(f"prediction, mIoU {score:.1f}", prediction)]
