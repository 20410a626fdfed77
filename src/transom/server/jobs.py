"""The work that requests ask of the model. Each job turns many images into an answer, or an error, for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from transom.api.explain import grad_cam
from transom.api.inputs import Inputs
from transom.api.model import Model
from transom.api.result import Result
from transom.errors import InputError
from transom.report.pages import data_url
from transom.server.schema import ExplainOptions, PredictOptions

_LONGEST_PICTURE = 2048

Outcome = dict[str, Any] | InputError


@dataclass(frozen=True)
class Predict:
    model: Model
    options: PredictOptions

    def __call__(self, images: list[Any]) -> Iterator[Outcome]:
        return self.model.answers(Inputs(images), self.options.threshold, self._describe)

    def _describe(self, result: Result) -> dict[str, Any]:
        answer = result.with_masks() if self.options.masks else dict(result)
        if self.options.picture:
            answer["picture"] = data_url(result.picture(_LONGEST_PICTURE))
        return answer


@dataclass(frozen=True)
class Explain:
    model: Model
    options: ExplainOptions

    def __call__(self, images: list[Any]) -> Iterator[Outcome]:
        for image in images:
            try:
                index, heat = grad_cam(self.model, image, self.options.index)
                yield {"label": self.model.classes[index], "index": index, "heat": heat.astype(float).round(3).tolist()}
            except InputError as error:
                yield error
