"""What speaks against an image's labels, and whether the model knows enough to say so."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

_LEARNT = 2 / 3  # the share of a class's other labels that a model must agree with
_PRIOR_LABELS = 2  # a class with hardly any labels is taken to be learnt as well as the average class


class Doubt(NamedTuple):
    weight: float  # from 0 to 1
    reason: str  # empty where the model agrees, but only narrowly
    label: int | None = None  # the model's class, if the doubt is void unless the model has learnt that class
    place: str | None = None  # of the object in its label file


class Review(NamedTuple):
    """One image, measured."""

    row: dict[str, Any]  # for a table; every image has the same keys
    doubts: list[Doubt]

    @property
    def doubt(self) -> float:
        return max((each.weight for each in self.doubts), default=0.0)

    @property
    def reasons(self) -> list[str]:
        """The strongest first."""
        stated = sorted((each for each in self.doubts if each.reason), key=lambda each: -each.weight)
        return [f"{each.place}: {each.reason}" if each.place else each.reason for each in stated]

    @property
    def reason(self) -> str:
        return "; ".join(self.reasons)

    def without(self, classes: Collection[int]) -> "Review":
        """Doubts of `classes` lose their reasons, and half of their weight in the order of the images."""
        doubts = [Doubt(each.weight / 2, "") if each.label in classes else each for each in self.doubts]
        return Review(self.row, doubts)


def unlearnt_classes(labels: Sequence[Sequence[int]], reviews: Sequence[Review]) -> set[int]:
    """The classes that a model disputes so often that one more dispute says nothing of a label."""
    totals, disputed = Counter(label for own in labels for label in own), Counter[int | None]()
    for own, review in zip(labels, reviews, strict=True):
        for label, count in Counter(each.label for each in review.doubts if each.reason).items():
            disputed[label] += min(count, max(1, own.count(label)))  # a mask's one label may draw several doubts
    agreed = {label: max(0, total - disputed[label]) for label, total in totals.items()}
    usual = sum(agreed[label] / total for label, total in totals.items()) / max(1, len(totals))
    return {
        label
        for label, total in totals.items()
        if disputed[label] and agreed[label] + _PRIOR_LABELS * usual < _LEARNT * (total - 1 + _PRIOR_LABELS)
    }
