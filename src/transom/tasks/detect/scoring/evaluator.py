"""Scoring a detector."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, Self, cast

import numpy as np

from transom.data.dataset import DataSet, Instance, Sample, class_keys
from transom.data.labels.objects import decode_mask, encode_mask, outline_of
from transom.tasks.answers.objects import Objects
from transom.tasks.detect.scoring import metric, operating_point
from transom.tasks.detect.scoring.operating_point import Judged, mask_overlaps, match, overlaps_of
from transom.tasks.detect.scoring.ranked import LEVELS, RankedDetections
from transom.tasks.detect.scoring.review import box_doubts, mask_doubts
from transom.tasks.parts import Baseline, Evaluator, Picture, Review, Scores, Weighable
from transom.tasks.scoring.confusion import most_confused
from transom.tasks.scoring.thresholds import best_threshold, rates

_WORST_SHOWN = 12


class BoxEvaluator(Evaluator[Objects, Objects]):
    score_key = "box_ap"
    kinds: ClassVar[tuple[str, ...]] = ("box_ap",)

    def measure(self, sample: Sample, prediction: Objects) -> Objects:
        return prediction

    def _judged(self, sample: Sample, found: Objects, threshold: float | None = None) -> Judged:
        """The data cannot judge a detection of a class that it lacks."""
        if len(self.mapping.shared) < len(self.spec.classes):
            found = found.select(np.isin(found.labels, self.mapping.classes))
        return Judged.of(self.predictor.answer(found, threshold), self.mapping.objects(sample))

    def _judged_at_any_score(self, samples: Sequence[Sample], measures: Sequence[Objects]) -> list[Judged]:
        return [self._judged(sample, found, 0) for sample, found in zip(samples, measures, strict=True)]

    def calibrated(self, samples: Sequence[Sample], measures: Sequence[Objects]) -> tuple[Self, Sequence[Objects]]:
        threshold = best_threshold(operating_point.by_threshold(self._judged_at_any_score(samples, measures))["f1"])
        return self._with_calibration(threshold=threshold), measures

    def _mistakes(self, sample: Sample, judged: Judged) -> int:
        counts = judged.counts()
        return counts["missed"] + counts["false_alarms"]

    def summarise(self, samples: Sequence[Sample], measures: Sequence[Objects]) -> Scores:
        keys, threshold = class_keys(self.spec.classes), cast(float, self.predictor.threshold)
        at_any_score = self._judged_at_any_score(samples, measures)
        truths = [each.truths for each in at_any_score]
        tables = {
            kind: metric.precision_table(samples, truths, measures, len(keys), kind == "mask_ap") for kind in self.kinds
        }
        judged = [each.from_score(threshold) for each in at_any_score]
        pairs: Counter[tuple[int, int]] = Counter()
        for each in judged:
            pairs.update(each.pairs(nothing=len(keys)))
        counts = np.zeros((3, len(keys) + 1), int)  # by class: found, reported, and objects
        for (truth, guess), count in pairs.items():
            counts[[0, 1, 2], [truth, guess, truth]] += count * (truth == guess), count, count
        mistakes = Counter(dict(enumerate(map(self._mistakes, samples, judged))))
        commonest = [label for label in np.argsort(-counts[2, :-1], kind="stable") if counts[2, label]]
        return Scores(
            {key: value for kind, table in tables.items() for key, value in metric.summary(table, kind).items()}
            | {"threshold": threshold}
            | rates(*counts[:, :-1].sum(1)),
            {
                keys[label]: {kind: metric.mean_precision(table[:, :, label, 0]) for kind, table in tables.items()}
                | {"box_ap50": metric.mean_precision(tables["box_ap"][0, :, label, 0])}
                | rates(*counts[:, label])
                | {"objects": int(counts[2, label])}
                for label in sorted(self.mapping.shared)
            },
            [index for index, count in mistakes.most_common(_WORST_SHOWN) if count],
            most_confused(pairs, [*keys, "(nothing)"]),
            curves={keys[label]: tables["box_ap"][0, :, label, 0].tolist() for label in commonest},
            by_threshold=operating_point.by_threshold(at_any_score),
        )

    def _overlaps(self, sample: Sample, found: Objects, truths: Sequence[Instance]) -> np.ndarray:
        """Those that `score_key` goes by."""
        return overlaps_of(found, truths)

    def weighable(self, samples: Sequence[Sample], measures: Sequence[Objects]) -> Weighable:
        truths = [self.mapping.objects(sample) for sample in samples]
        owners = [
            match(found, own, self._overlaps(sample, found, own), LEVELS).astype(np.int32)
            for sample, found, own in zip(samples, measures, truths, strict=True)
        ]
        return Weighable(RankedDetections(truths, measures, owners).mean_ap)

    def baseline(self, samples: Sequence[Sample], measures: Sequence[Objects]) -> Baseline:
        return Baseline(0, "finding nothing")

    def review(self, sample: Sample, measure: Objects) -> Review:
        judged = self._judged(sample, measure)
        return Review(judged.counts(), box_doubts(sample, judged, measure, self.spec.classes))

    def pictures(self, sample: Sample, prediction: Objects) -> list[Picture]:
        judged = self._judged(sample, prediction)
        caption = "found: {found}, missed: {missed}, false alarms: {false_alarms}".format(**judged.counts())
        return [Picture(caption, judged.with_verdicts())]

    def results_file(self, data: DataSet, split: str, measures: Sequence[Objects]) -> list[Any]:
        """The JSON that COCO's own scorer takes."""
        own = data.category_ids.get(split) or {label: index + 1 for index, label in enumerate(data.classes)}
        return metric.coco_results(data.splits[split], measures, [own.get(label) for label in self.spec.classes])


class OutlineEvaluator(BoxEvaluator):
    score_key = "mask_ap"
    kinds = ("box_ap", "mask_ap")

    def _mistakes(self, sample: Sample, judged: Judged) -> int:
        return super()._mistakes(sample, judged) + len(mask_doubts(sample, judged, self.spec.classes))

    def _overlaps(self, sample: Sample, found: Objects, truths: Sequence[Instance]) -> np.ndarray:
        return mask_overlaps(found, truths, sample.shape)

    def review(self, sample: Sample, measure: Objects) -> Review:
        row, doubts = super().review(sample, measure)
        wrong = mask_doubts(sample, self._judged(sample, measure), self.spec.classes)
        return Review(row | {"wrong_masks": len(wrong)}, doubts + wrong)

    def pictures(self, sample: Sample, prediction: Objects) -> list[Picture]:
        labelled = [
            each._replace(outline=encode_mask(decode_mask(outline_of(each), sample.shape)))
            for each in self.mapping.objects(sample)
        ]
        return [
            Picture("labelled masks", Objects(labelled, outlined=True)),
            Picture("predicted masks", self._judged(sample, prediction).found),
            *super().pictures(sample, prediction),
        ]
