"""From predictions and labels to scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from transom.data.dataset import Sample
from transom.tasks.answers.base import Prediction
from transom.tasks.parts.mapping import ClassMapping
from transom.tasks.parts.predictor import Predictor, Said
from transom.tasks.scoring.doubts import Review, unlearnt_classes
from transom.tasks.scoring.interval import Weighable, group_numbers, score_interval

Measure = TypeVar("Measure")


@dataclass
class Scores:
    """A split's result. It holds plain data only, so that a checkpoint can keep it."""

    metrics: dict[str, float]
    per_class: dict[str, dict[str, float | None]]
    worst: list[int]  # the samples to show, worst first
    confusion: dict[str, list[Any]] | None = None  # `labels`, and `counts` by truth then prediction
    curves: dict[str, list[float]] = field(default_factory=dict)  # class -> precision at recalls 0, 0.01, ..., 1
    by_threshold: dict[str, list[Any]] = field(default_factory=dict)  # `threshold`, and each metric at those
    reliability: dict[str, list[Any]] = field(default_factory=dict)  # `confidence`, `accuracy` and `images`, by bin
    rare_class: dict[str, Any] = field(default_factory=dict)  # of two: its `name`, and what each threshold catches
    warnings: list[str] = field(default_factory=list)  # what a reader of the scores must know, in whole sentences
    metric: str | None = None  # the main one, and
    interval: list[float] | None = None  # the ends of its 95% interval; `Evaluator.appraise` gives both


class Baseline(NamedTuple):
    """The best that can be done without looking at an image."""

    score: float
    words: str  # such as "always answering 'good'"


class Picture(NamedTuple):
    caption: str
    overlay: Prediction | None = None


class Evaluator(ABC, Generic[Said, Measure]):
    """Scores one model on one split."""

    score_key: ClassVar[str]  # the metric that picks the best model. Some splits cannot give it
    worst_title: ClassVar[str] = "The worst images"

    def __init__(self, predictor: Predictor[Said], mapping: ClassMapping) -> None:
        self.predictor, self.spec, self.mapping = predictor, predictor.spec, mapping

    @abstractmethod
    def measure(self, sample: Sample, prediction: Said) -> Measure:
        """What `summarise` needs of one image. It stays small: every image's is kept."""

    def calibrated(self, samples: Sequence[Sample], measures: Sequence[Measure]) -> tuple[Self, Sequence[Measure]]:
        """This evaluator with a calibration fitted to `measures`, and the measures as it would have given them."""
        return self, measures

    def _with_calibration(self, **fitted: Any) -> Self:
        return type(self)(self.predictor.with_calibration(**fitted), self.mapping)

    @abstractmethod
    def summarise(self, samples: Sequence[Sample], measures: Sequence[Measure]) -> Scores: ...

    @abstractmethod
    def weighable(self, samples: Sequence[Sample], measures: Sequence[Measure]) -> Weighable:
        """The metric `score_key`, for any weights of the images. Intervals and comparisons are made from it."""

    def baseline(self, samples: Sequence[Sample], measures: Sequence[Measure]) -> Baseline | None:
        return None

    def appraise(self, samples: Sequence[Sample], measures: Sequence[Measure], scores: Scores) -> Scores:
        """What `summarise` gave, with how far to trust it. This takes longer, and is for scores that are reported."""
        if self.score_key not in scores.metrics:
            return scores
        groups, warnings = [sample.group for sample in samples], list(scores.warnings)
        interval = score_interval(self.weighable(samples, measures), group_numbers(groups))
        if baseline := self.baseline(samples, measures):
            gets = f"{baseline.words}, which gets {self.score_key} {baseline.score:.1f}"
            if scores.metrics[self.score_key] <= baseline.score + 1e-9:
                warnings.insert(0, f"The model does no better than {gets}.")
            elif interval[0] <= baseline.score:
                warnings.insert(0, f"These images do not show that the model does better than {gets}.")
        if len(groups) > 1 and groups[0] is not None and len(set(groups)) == 1:
            warnings.append("All scored images are of one group, so the interval says nothing about other groups.")
        return replace(scores, metric=self.score_key, interval=interval, warnings=warnings)

    @abstractmethod
    def review(self, sample: Sample, measure: Measure) -> Review: ...

    def reviews(self, samples: Sequence[Sample], measures: Sequence[Measure]) -> tuple[list[Review], list[str]]:
        """Each image's review, and the names of the classes that the model knows too badly to doubt their labels."""
        found = [self.review(sample, measure) for sample, measure in zip(samples, measures, strict=True)]
        unlearnt = unlearnt_classes(list(map(self.mapping.labels, samples)), found)
        return [each.without(unlearnt) for each in found], [self.spec.classes[label] for label in sorted(unlearnt)]

    @abstractmethod
    def pictures(self, sample: Sample, prediction: Said) -> list[Picture]:
        """How a report shows one sample."""


def percent(part: float, whole: float) -> float | None:
    return 100 * float(part) / float(whole) if whole else None
