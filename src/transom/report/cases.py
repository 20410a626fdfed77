"""Labelled images, drawn with what the model made of them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image

from transom.console import log, progress
from transom.data.dataset import Sample
from transom.data.listing import text_name
from transom.data.media.images import to_pil
from transom.errors import InputError
from transom.report.drawing import draw
from transom.tasks.answers.base import Prediction
from transom.tasks.parts import Evaluator, Runner

_PLAIN_SIZE, _MARKED_SIZE = 560, 1100  # a picture with something drawn on it needs more room


class Case(NamedTuple):
    name: str
    pictures: list[tuple[str, Image.Image]]  # each with its caption
    key: dict[str, str]  # what each colour means


@torch.no_grad()
def _draw_case(evaluator: Evaluator, run: Runner, sample: Sample, measure: Any) -> Case:
    pixels, classes = sample.image(evaluator.spec.preprocessing), evaluator.spec.classes
    predictor = evaluator.predictor
    prediction = measure if isinstance(measure, Prediction) else predictor.predict(run, [predictor.prepare(pixels)])[0]
    image, pictures = to_pil(pixels), evaluator.pictures(sample, prediction)
    overlays = [each.overlay for each in pictures if each.overlay is not None]
    size = _MARKED_SIZE if overlays and len(pictures) == 1 else _PLAIN_SIZE
    return Case(
        text_name("/".join(Path(sample.name).parts[-2:])),
        [(each.caption, draw(image, each.overlay, classes, size, legend=False, enlarge=True)) for each in pictures],
        {name: colour for overlay in overlays for colour, name in overlay.legend(classes)},
    )


def draw_cases(
    evaluator: Evaluator, run: Runner, samples: Sequence[Sample], chosen: Mapping[int, Any]
) -> dict[int, Case]:
    """`chosen` maps samples' indices to their measures. Where one is not the whole prediction, the model runs again."""
    cases = {}
    with progress("drawing", len(chosen)) as advance:
        for index, measure in chosen.items():
            try:
                cases[index] = _draw_case(evaluator, run, samples[index], measure)
            except InputError as error:
                log.warning("warning: left out of the report: %s", error)
            advance()
    return cases
