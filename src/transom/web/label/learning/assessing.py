"""How good the model is, whether more labels help, and which labels it doubts. Each yields between its steps."""

import time
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

from transom.data.dataset import Sample
from transom.tasks.scoring.interval import difference_interval, group_numbers
from transom.web.label.learning.head import Head
from transom.web.label.learning.learner import Learner
from transom.web.label.saving.labels import id_of
from transom.web.label.saving.store import Snapshot

_WORTHWHILE = 3  # points, from twice the labels
_STEP_SECONDS = 0.2


def _measures(head: Head, samples: Sequence[Sample]) -> Generator[None, None, list[Any]]:
    measures, resumed = [], time.monotonic()
    for sample in samples:
        measures.append(head.measure(sample))
        if time.monotonic() - resumed > _STEP_SECONDS:
            yield
            resumed = time.monotonic()
    return measures


def score(head: Head, samples: Sequence[Sample]) -> Generator[None, None, dict[str, Any]]:
    """The task's main score on `samples`, with its interval, and the same for each class."""
    evaluator, measures = head.evaluator, (yield from _measures(head, samples))
    scores = evaluator.appraise(samples, measures, evaluator.summarise(samples, measures))
    return {
        "metric": scores.metric,
        "value": scores.metrics[evaluator.score_key],
        "interval": scores.interval,
        "images": len(samples),
        "classes": {name: next(iter(figures.values())) for name, figures in scores.per_class.items()},
    }


def trend(earlier: Head, later: Head, samples: Sequence[Sample]) -> Generator[None, None, dict[str, Any]]:
    """What `later`'s further labels gained on `samples`."""
    before = earlier.evaluator.weighable(samples, (yield from _measures(earlier, samples)))
    after = later.evaluator.weighable(samples, (yield from _measures(later, samples)))
    low, high = difference_interval(before, after, group_numbers([None] * len(samples)))
    verdict = "helps" if low > 0 else "level" if high < _WORTHWHILE else "unclear"
    return {"verdict": verdict, "labels": [earlier.labels, later.labels], "interval": [low, high]}


class Mistake(NamedTuple):
    doubt: float
    reasons: list[str]
    judge: Head


def likely_mistakes(
    learner: Learner, labels: Snapshot, samples: list[Sample], folds: int
) -> Generator[None, None, dict[str, Mistake]]:
    """`eval`'s review of each sample, by id.

    A head agrees with whatever it was fitted on, so each image is judged by one that was fitted on others.
    """
    given, may_train = learner.given_head(labels), {id_of(sample) for sample in labels.splits["train"]}
    judged, judges, measures = [], [], []
    for fold in range(folds):
        others = [each for at, each in enumerate(samples) if at % folds != fold and id_of(each) in may_train]
        if head := given or (yield from learner.fit_fully(labels, others)):
            judged += samples[fold::folds]
            judges += [head] * len(samples[fold::folds])
            measures += yield from _measures(head, samples[fold::folds])
    reviews = judges[0].evaluator.reviews(judged, measures)[0] if judged else []
    rows = zip(judged, reviews, judges, strict=True)
    return {id_of(sample): Mistake(review.doubt, review.reasons, judge) for sample, review, judge in rows}
