"""Scoring a segmenter."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from transom.data.dataset import IGNORE, Sample, class_keys
from transom.data.labels.objects import encode_mask
from transom.tasks.answers.base import Canvas, Classes, Legend
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.parts import Baseline, Doubt, Evaluator, Picture, Review, Scores, Weighable, percent
from transom.tasks.scoring.confusion import most_confused
from transom.tasks.scoring.weighted import mean_ratio

_WORST_SHOWN = 8
_CLOSE_ENOUGH = 90  # an image's mIoU from which the two differ only as any two drawings of a mask do
_DISPUTED_SHARE = 0.25  # of a class's pixels in an image; less is a matter of its edges
_LEAST_REGION = 0.0005  # of an image
_DIFFERENCE_COLOUR = "#ff00ff"

Confusion = dict[tuple[int, int], int]  # (truth, prediction) -> pixels


class _Difference(LabelMap):
    """`ids` is 1 where a prediction differs from the mask."""

    def legend(self, classes: Classes) -> Legend:
        return [(_DIFFERENCE_COLOUR, "where they differ")]

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        marked = encode_mask(self.ids)
        for _ in range(3):  # one coat is too faint for a thin region
            canvas.fill(marked, _DIFFERENCE_COLOUR)


class MaskEvaluator(Evaluator[LabelMap, Confusion]):
    score_key = "miou"

    def measure(self, sample: Sample, prediction: LabelMap) -> Confusion:
        truth = self.mapping.mask(sample)
        counts = np.bincount((truth.astype(np.uint16) << 8 | prediction.ids).ravel())[: IGNORE << 8]
        return {divmod(int(code), 256): int(counts[code]) for code in counts.nonzero()[0]}

    def _overlaps(self, measures: Sequence[Confusion]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pixels (images, classes) in the intersection, the union and the truth. Only shared classes have any."""
        both, actual, guessed = np.zeros((3, len(measures), len(self.spec.classes)))
        for image, pairs in enumerate(measures):
            for (truth, guess), count in pairs.items():
                actual[image, truth] += count
                guessed[image, guess] += count
                if truth == guess:
                    both[image, truth] = count
        is_shared = np.isin(np.arange(len(self.spec.classes)), self.mapping.classes)
        return both, (actual + guessed - both) * is_shared, actual

    def _mean_iou(self, pairs: Confusion) -> float:
        both, union, _ = self._overlaps([pairs])
        return float(mean_ratio(np.ones((1, 1)), both, union)[0])

    def summarise(self, samples: Sequence[Sample], measures: Sequence[Confusion]) -> Scores:
        pairs: Counter[tuple[int, int]] = Counter()
        for measure in measures:
            pairs.update(measure)
        keys = class_keys(self.spec.classes)
        (both,), (union,), (actual,) = self._overlaps([pairs])
        scored = [index for index, measure in enumerate(measures) if measure]
        return Scores(
            {"miou": self._mean_iou(pairs), "pixel_accuracy": percent(both.sum(), actual.sum()) or 0.0},
            {
                keys[i]: {
                    "iou": percent(both[i], union[i]),
                    "recall": percent(both[i], actual[i]),
                    "pixels": int(actual[i]),
                }
                for i in sorted(self.mapping.shared)
            },
            sorted(scored, key=lambda index: self._mean_iou(measures[index]))[:_WORST_SHOWN],
            most_confused(pairs, keys),
        )

    def weighable(self, samples: Sequence[Sample], measures: Sequence[Confusion]) -> Weighable:
        both, union, _ = self._overlaps(measures)
        return Weighable(lambda weights: mean_ratio(weights, both, union))

    def baseline(self, samples: Sequence[Sample], measures: Sequence[Confusion]) -> Baseline | None:
        actual = self._overlaps(measures)[2].sum(0)
        if (present := np.count_nonzero(actual)) < 2:
            return None
        score = 100 * actual.max() / actual.sum() / present
        return Baseline(score, f"answering {self.spec.classes[actual.argmax()]!r} everywhere")

    def review(self, sample: Sample, measure: Confusion) -> Review:
        """The doubt is how little the prediction overlaps the mask. It has a reason where a whole region differs."""
        if not measure:
            return Review({"miou": None, "pixel_accuracy": None}, [])
        (both,), (union,), (actual,) = self._overlaps([measure])
        score, guessed, pixels = self._mean_iou(measure), union + both - actual, actual.sum()
        row, doubts = {"miou": score, "pixel_accuracy": percent(both.sum(), pixels)}, []
        for (truth, guess), count in Counter(measure).most_common() if score < _CLOSE_ENOUGH else ():
            if truth == guess or not union[guess] or count < _LEAST_REGION * pixels:
                continue
            smaller = truth if actual[truth] <= guessed[guess] else guess
            if count >= _DISPUTED_SHARE * min(actual[truth], guessed[guess]):
                label, looks = self.spec.classes[truth], self.spec.classes[guess]
                reason = f"{count / pixels:.2%} of its pixels are labelled {label}, but look like {looks}"
                doubts.append(Doubt(1 - score / 100, reason, smaller))
        return Review(row, doubts)

    def pictures(self, sample: Sample, prediction: LabelMap) -> list[Picture]:
        truth, score = self.mapping.mask(sample), self._mean_iou(self.measure(sample, prediction))
        differs = (truth != prediction.ids) & (truth != IGNORE)
        return [
            Picture("image"),
            Picture("truth", LabelMap(truth)),
            Picture(f"prediction, mIoU {score:.1f}", prediction),
            Picture("difference", _Difference(differs.astype(np.uint8))),
        ]
