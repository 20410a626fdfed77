"""The work that requests ask of the model. Each job turns many images into an answer, or an error, for each."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from transom.api.explain import grad_cam
from transom.api.predicting.inputs import Inputs
from transom.api.predicting.model import Model
from transom.api.predicting.result import Result
from transom.errors import InputError
from transom.report.pages import data_url
from transom.tasks.parts import Outputs
from transom.tasks.pixels import Shape, scaled
from transom.tasks.scale import scale_notice, working_shape
from transom.web.serve.schema import ExplainOptions, PredictOptions

LONG_WORK_PIXELS = 2_000_000  # at the model's own scale
_LONGEST_PICTURE, _LONGEST_HEAT = 2048, 512

Outcome = dict[str, Any] | InputError


@dataclass(frozen=True)
class ModelWork(ABC):
    model: Model

    @abstractmethod
    def __call__(self, images: list[Any]) -> Iterator[Outcome]: ...

    def takes_long(self, shape: Shape) -> bool:
        """A damaged header may give a side of 0, which is refused when the image is read."""
        return all(shape) and math.prod(working_shape(shape, self.model.task.spec.preprocessing)) > LONG_WORK_PIXELS

    def alone(self, image: bytes, pause: Callable[[], None]) -> Outcome:
        """One image's outcome, with a call of `pause` before each tile."""

        def run(images: torch.Tensor) -> Outputs:
            pause()
            return self.model.run(images)

        pausing = copy.copy(self.model)
        pausing.run = run  # type: ignore[method-assign]
        return self._with_pauses(pausing, image, pause)

    def _with_pauses(self, pausing: Model, image: bytes, pause: Callable[[], None]) -> Outcome:
        (outcome,) = replace(self, model=pausing)([image])
        return outcome


@dataclass(frozen=True)
class Predict(ModelWork):
    options: PredictOptions

    def __call__(self, images: list[Any]) -> Iterator[Outcome]:
        return self.model.answers(Inputs(images), self.options.threshold, self._describe)

    def _describe(self, result: Result) -> dict[str, Any]:
        answer = result.with_masks() if self.options.masks else dict(result)
        if notice := scale_notice((answer["height"], answer["width"]), self.model.task.spec.preprocessing):
            answer["warning"] = notice
        if self.options.picture:
            answer["picture"] = data_url(result.picture(_LONGEST_PICTURE))
        return answer


@dataclass(frozen=True)
class Explain(ModelWork):
    options: ExplainOptions

    def __call__(self, images: list[Any]) -> Iterator[Outcome]:
        return (self._with_pauses(self.model, image, lambda: None) for image in images)

    def _with_pauses(self, pausing: Model, image: bytes, pause: Callable[[], None]) -> Outcome:
        try:
            found = grad_cam(pausing, image, self.options.index, pause)
        except InputError as error:
            return error
        return found.describe() | {"heat": _as_rows(found.heat)}


def _as_rows(heat: np.ndarray) -> list[list[float]]:
    """A tiled model's map grows with the image. Shrinking it by its maxima keeps small objects."""
    shape = scaled(heat.shape, min(1, _LONGEST_HEAT / max(heat.shape)))
    return F.adaptive_max_pool2d(torch.from_numpy(heat)[None], shape)[0].double().round(decimals=3).tolist()
