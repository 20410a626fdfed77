"""Labelled images, drawn with what the model made of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from transom.console import log, progress
from transom.data.dataset import Sample
from transom.data.images import to_pil
from transom.data.listing import text_name
from transom.errors import InputError
from transom.report.drawing import draw
from transom.tasks.base import ClassMapping, Runner, Task

_PLAIN_SIZE, _MARKED_SIZE = 560, 1100  # a picture with something drawn on it needs more room


class Case(NamedTuple):
    name: str
    pictures: list[tuple[str, Image.Image]]  # each with its caption
    key: dict[str, str]  # what each colour means


@torch.no_grad()
def _draw_case(task: Task, run: Runner, sample: Sample, mapping: ClassMapping) -> Case:
    pixels, classes = sample.image(task.spec.preprocessing), task.spec.classes
    image, pictures = to_pil(pixels), task.pictures(sample, mapping, task.predict(run, [task.prepare(pixels)])[0])
    overlays = [each.overlay for each in pictures if each.overlay is not None]
    size = _MARKED_SIZE if overlays and len(pictures) == 1 else _PLAIN_SIZE
    return Case(
        text_name("/".join(Path(sample.name).parts[-2:])),
        [(each.caption, draw(image, each.overlay, classes, size, legend=False, enlarge=True)) for each in pictures],
        {name: colour for overlay in overlays for colour, name in overlay.legend(classes)},
    )


def draw_cases(
    task: Task, run: Runner, samples: Sequence[Sample], mapping: ClassMapping, chosen: Sequence[int]
) -> dict[int, Case]:
    """The `chosen` samples by index. They are predicted again, since a split's predictions are too large to keep."""
    cases = {}
    with progress("drawing", len(chosen)) as advance:
        for index in chosen:
            try:
                cases[index] = _draw_case(task, run, samples[index], mapping)
            except InputError as error:
                log.warning("warning: left out of the report: %s", error)
            advance()
    return cases
