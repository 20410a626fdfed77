"""From predictions and labels to scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from transom.data.dataset import Sample
from transom.tasks.answers.base import Prediction
from transom.tasks.parts.mapping import ClassMapping
from transom.tasks.parts.predictor import Predictor, Said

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


class Review(NamedTuple):
    """One image, measured."""

    row: dict[str, Any]  # for a table; every image has the same keys
    doubt: float  # from 0 to 1: how much speaks against its labels
    reason: str  # what does, if anything


class Picture(NamedTuple):
    caption: str
    overlay: Prediction | None = None


class Evaluator(ABC, Generic[Said, Measure]):
    """Scores one model on one split."""

    score_key: ClassVar[str]  # the metric that picks the best model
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
    def review(self, sample: Sample, measure: Measure) -> Review: ...

    @abstractmethod
    def pictures(self, sample: Sample, prediction: Said) -> list[Picture]:
        """How a report shows one sample."""


def percent(part: float, whole: float) -> float | None:
    return 100 * float(part) / float(whole) if whole else None
