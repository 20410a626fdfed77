"""Answers about the whole image: its class, or its tags."""

from dataclasses import dataclass
from typing import Any

from typing_extensions import TypedDict

from transom.data.dataset import Instance
from transom.tasks.answers.base import Classes, Form, Legend, Prediction, ScoredClass, scored_class
from transom.tasks.answers.palette import MUTED, VERDICT_COLOURS, class_colour


class RankingJson(TypedDict):
    """A classifier's answer, then the other likeliest classes, and whether the first score is below the threshold."""

    top: list[ScoredClass]
    unsure: bool


class TagsJson(TypedDict):
    """The tags that the image shows, best first."""

    tags: list[ScoredClass]


@dataclass
class _Scored(Prediction):
    labels: list[int]
    scores: list[float]

    def _entries(self, classes: Classes) -> list[ScoredClass]:
        return [scored_class(classes, label, score) for label, score in zip(self.labels, self.scores, strict=True)]

    def lines(self, classes: Classes) -> list[str]:
        return [f"{each['score']:6.1%}  {each['label']}" for each in self._entries(classes)]

    def findings(self) -> list[Instance]:
        return [Instance(label, score=score) for label, score in zip(self.answers(), self.scores, strict=False)]

    def legend(self, classes: Classes) -> Legend:
        answers = self.answers()
        return [
            (class_colour(label) if label in answers else MUTED, f"{score:.1%}  {classes[label]}")
            for label, score in zip(self.labels, self.scores, strict=True)
        ]


@dataclass
class Ranking(_Scored):
    json_type = RankingJson
    unsure: bool = False

    @property
    def form(self) -> Form:
        return "class"

    def score_of(self, label: int) -> float:
        """0 for a class that is too unlikely to be listed."""
        return self.scores[self.labels.index(label)] if label in self.labels else 0.0

    def describe(self, classes: Classes) -> RankingJson:
        return {"top": self._entries(classes), "unsure": self.unsure}

    def lines(self, classes: Classes) -> list[str]:
        return ["unsure", *super().lines(classes)] if self.unsure else super().lines(classes)

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        best = self._entries(classes)[0]
        row = {**best, "best_guess": best["label"]}
        return [row | {"label": "unsure", "index": None} if self.unsure else row]

    def answers(self) -> list[int]:
        return [] if self.unsure else self.labels[:1]

    def legend(self, classes: Classes) -> Legend:
        legend = super().legend(classes)
        return [(VERDICT_COLOURS["missed"], "unsure"), *legend] if self.unsure else legend


@dataclass
class Tags(_Scored):
    json_type = TagsJson

    @property
    def form(self) -> Form:
        return "tags"

    def describe(self, classes: Classes) -> TagsJson:
        return {"tags": self._entries(classes)}

    def lines(self, classes: Classes) -> list[str]:
        return super().lines(classes) or ["no tags"]

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        return [dict(each) for each in self._entries(classes)] or [dict.fromkeys(ScoredClass.__annotations__)]

    def answers(self) -> list[int]:
        return self.labels

    def legend(self, classes: Classes) -> Legend:
        return super().legend(classes) or [(MUTED, "no tags")]
