"""Scoring an anomaly model, by image and by pixel."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import numpy as np

from transom.data.dataset import Sample
from transom.data.labels.good_and_bad import ANOMALOUS, GOOD
from transom.data.labels.objects import masked_object
from transom.data.media.images import turn_upright
from transom.data.media.mask_files import open_mask
from transom.tasks.anomaly.answer import Anomaly, class_score
from transom.tasks.anomaly.thresholds import as_distance, as_score, checked
from transom.tasks.answers.objects import Objects
from transom.tasks.parts import Baseline, Doubt, Evaluator, Picture, Review, Scores, Weighable, percent
from transom.tasks.scoring.weighted import auroc

_LEVELS = 1024  # of heat, in which pixels are counted
_THRESHOLDS = np.arange(1, 100) / 100
_SHOWN = 24
_CLEARLY = 1.25  # a label is doubted where the distance is this factor to the wrong side of the limit
_ONE_CLASS = {
    GOOD: "All scored images are good, so they show the false alarms but not what is caught. "
    "For that, run `transom eval` on data that has defective images too, such as a test split.",
    ANOMALOUS: "All scored images are anomalous, so they show what is caught but not the false alarms.",
}


class Measured(NamedTuple):
    score: float
    pixels: np.ndarray | None  # (2, levels): its good and its defective pixels by heat, where their labels are known

    def score_of(self, label: int) -> float:
        return class_score(self.score, label)


def defect_mask(sample: Sample) -> np.ndarray:
    """(H, W), true on a defect. The file holds small ids, or else white on black, perhaps with soft edges."""
    with open_mask(str(sample.mask)) as (image, orientation, _):
        values = turn_upright(turn_upright(np.asarray(image.convert("L")), orientation), sample.label_turn)
    return values > (127 if values.max() > 191 else 0)


def _auroc(scores: np.ndarray, bad: np.ndarray, weights: np.ndarray | None = None) -> float:
    return float(auroc((np.ones(len(scores)) if weights is None else weights)[None], scores, bad)[0])


class AnomalyEvaluator(Evaluator[Anomaly, Measured]):
    score_key = "auroc"  # where the images are of both classes
    worst_title = "False alarms and missed defects"

    @property
    def threshold(self) -> float:
        return cast(float, self.predictor.threshold)

    def measure(self, sample: Sample, prediction: Anomaly) -> Measured:
        if sample.label == ANOMALOUS and not sample.mask:
            return Measured(prediction.score, None)
        levels = (prediction.heat_map() * (_LEVELS - 1)).astype(np.uint16)
        if sample.label == ANOMALOUS:
            levels[defect_mask(sample)] += _LEVELS
        counts = np.bincount(levels.ravel(), minlength=2 * _LEVELS)
        return Measured(prediction.score, counts.reshape(2, -1).astype(np.int32))

    def _arrays(self, samples: Sequence[Sample], measures: Sequence[Measured]) -> tuple[np.ndarray, np.ndarray]:
        """Each image's score, and whether it is labelled anomalous."""
        return np.array([each.score for each in measures]), np.array([each.label == ANOMALOUS for each in samples])

    def calibrated(self, samples: Sequence[Sample], measures: Sequence[Measured]) -> tuple[Self, Sequence[Measured]]:
        scores, bad = self._arrays(samples, measures)
        limit = checked(as_distance(scores[~bad]), as_distance(scores[bad]), self.predictor.head.false_alarms)
        return self._with_calibration(threshold=as_score(limit)), measures

    def summarise(self, samples: Sequence[Sample], measures: Sequence[Measured]) -> Scores:
        scores, bad = self._arrays(samples, measures)
        flagged, names, metrics = scores >= self.threshold, self.spec.classes, dict[str, float]()
        if has_both := 0 < bad.sum() < len(bad):
            metrics["auroc"] = _auroc(scores, bad)
        pixels = sum((each.pixels for each in measures if each.pixels is not None), np.zeros((2, _LEVELS)))
        if pixels.sum(1).all():
            defective, levels = np.indices(pixels.shape).reshape(2, -1)
            metrics["pixel_auroc"] = _auroc(levels, defective > 0, pixels.ravel())
        present = {name: own for name, own in (("recall", bad), ("false_alarms", ~bad)) if own.any()}
        metrics |= {name: 100 * float(flagged[own].mean()) for name, own in present.items()}
        curves = {name: 100 * (scores[own] >= _THRESHOLDS[:, None]).mean(1) for name, own in present.items()}

        def row(own: np.ndarray) -> dict[str, Any]:
            ranked = _auroc(scores[own | ~bad], bad[own | ~bad]) if has_both and bad[own].all() else None
            return {"auroc": ranked, "flagged": percent(flagged[own].sum(), own.sum()), "images": int(own.sum())}

        parts, kinds = {names[GOOD]: ~bad, names[ANOMALOUS]: bad}, np.array([each.subclass or "" for each in samples])
        if len(defects := sorted(set(kinds[bad].tolist()) - {""})) > 1:
            parts |= {f"{names[ANOMALOUS]}: {kind}": kinds == kind for kind in defects}
        wrong = sorted(np.flatnonzero(flagged != bad).tolist(), key=lambda index: -abs(scores[index] - self.threshold))
        counts = np.bincount(2 * bad + flagged, minlength=4).reshape(2, 2)
        return Scores(
            metrics | {"threshold": self.threshold},
            {name: row(own) for name, own in parts.items() if own.any()},
            wrong[:_SHOWN],
            {"labels": list(names), "counts": counts.tolist()},
            by_threshold={"threshold": _THRESHOLDS.tolist()} | {name: x.tolist() for name, x in curves.items()},
            warnings=[] if has_both else [_ONE_CLASS[samples[0].label]],
        )

    def weighable(self, samples: Sequence[Sample], measures: Sequence[Measured]) -> Weighable:
        scores, bad = self._arrays(samples, measures)
        return Weighable(lambda weights: auroc(weights, scores, bad), bad.astype(int))

    def baseline(self, samples: Sequence[Sample], measures: Sequence[Measured]) -> Baseline:
        return Baseline(50, "guessing")

    def review(self, sample: Sample, measure: Measured) -> Review:
        names, guess = self.spec.classes, int(measure.score >= self.threshold)
        row = {"label": names[sample.label], "prediction": names[guess], "score": measure.score}
        row["right"] = guess == sample.label
        ratio = (as_distance(measure.score) + 1e-9) / (as_distance(self.threshold) + 1e-9)
        against = ratio if sample.label == GOOD else 1 / ratio
        if against < _CLEARLY:
            return Review(row, [Doubt(as_score(against), "")])
        reason = (
            f"labelled {names[sample.label]}, but scores {measure.score:.2f} at a threshold of {self.threshold:.2f}"
        )
        return Review(row, [Doubt(as_score(against), reason, sample.label)])

    def reviews(self, samples: Sequence[Sample], measures: Sequence[Measured]) -> tuple[list[Review], list[str]]:
        """A model that misses many defects cannot say that an image has none."""
        reviews, unlearnt = super().reviews(samples, measures)
        scores, bad = self._arrays(samples, measures)
        if 3 * (scores[bad] < self.threshold).sum() > bad.sum() + 1:
            return [each.without({ANOMALOUS}) for each in reviews], sorted({*unlearnt, self.spec.classes[ANOMALOUS]})
        return reviews, unlearnt

    def pictures(self, sample: Sample, prediction: Anomaly) -> list[Picture]:
        answer, names = self.predictor.answer(prediction), self.spec.classes
        verdict = "right" if answer.answers() == [sample.label] else f"taken for {names[answer.answers()[0]]}"
        pictures = [Picture(f"{names[sample.label]}, {verdict} (score {answer.score:.2f})", answer)]
        if sample.label == ANOMALOUS and sample.mask and (mask := defect_mask(sample)).any():
            pictures.append(Picture("the labelled defect", Objects([masked_object(ANOMALOUS, mask)], outlined=True)))
        return pictures
