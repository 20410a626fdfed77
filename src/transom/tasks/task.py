"""A task, put together from its four parts."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from transom.models.spec import ModelSpec
from transom.registry import listed
from transom.tasks.parts import ClassMapping, Evaluator, ExportSpec, Objective, Predictor, Settings


class Parts(NamedTuple):
    objective: type[Objective[Any, Any, Any]]
    predictor: type[Predictor[Any]]
    evaluator: type[Evaluator[Any, Any]]
    export: type[ExportSpec[Any]]
    recipe: Path  # the default one


def parts_of(task: str) -> Parts:
    return resolve_name(listed(task).parts)


class Task:
    """The parts at work for the one model that `spec` describes."""

    def __init__(self, spec: ModelSpec, multi_scale: bool = False, flip: bool = False) -> None:
        self.spec, self.name, self.parts = spec, spec.task, parts_of(spec.task)
        self.predictor = self.parts.predictor(spec).with_views(multi_scale, flip)
        self.export = self.parts.export(self.predictor)
        self.score_key = self.parts.evaluator.score_key

    def objective(self, settings: Settings, mapping: ClassMapping) -> Objective[Any, Any, Any]:
        return self.parts.objective(self.predictor, settings, mapping)

    def evaluator(self, mapping: ClassMapping) -> Evaluator[Any, Any]:
        return self.parts.evaluator(self.predictor, mapping)
