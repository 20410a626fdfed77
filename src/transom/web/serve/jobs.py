"""The work that requests ask of the model. Each job turns many images into an answer, or an error, for each."""

from collections.abc import Iterator
from dataclasses import dataclass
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
from transom.tasks.pixels import scaled
from transom.tasks.scale import scale_notice
from transom.web.serve.schema import ExplainOptions, PredictOptions

_LONGEST_PICTURE, _LONGEST_HEAT = 2048, 512

Outcome = dict[str, Any] | InputError


@dataclass(frozen=True)
class Predict:
    model: Model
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
class Explain:
    model: Model
    options: ExplainOptions

    def __call__(self, images: list[Any]) -> Iterator[Outcome]:
        for image in images:
            try:
                index, heat = grad_cam(self.model, image, self.options.index)
                yield {"label": self.model.classes[index], "index": index, "heat": _as_rows(heat)}
            except InputError as error:
                yield error


def _as_rows(heat: np.ndarray) -> list[list[float]]:
    """A tiled model's map grows with the image. Shrinking it by its maxima keeps small objects."""
    shape = scaled(heat.shape, min(1, _LONGEST_HEAT / max(heat.shape)))
    return F.adaptive_max_pool2d(torch.from_numpy(heat)[None], shape)[0].double().round(decimals=3).tolist()
