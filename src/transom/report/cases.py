"""Labelled images, drawn with what the model made of them."""

import os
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
    label_source: str  # the file to correct, and where in it; empty where a folder's name is the label
    pictures: list[tuple[str, Image.Image]]  # each with its caption
    key: dict[str, str]  # what each colour means


def _within(root: Path | None, file: str) -> str:
    """Its path from the data's root, which may be a label file's. With no root, its folder and name."""
    path = Path(os.path.normpath(Path(file).absolute()))
    if root is None:
        return text_name("/".join(path.parts[-2:]))
    folder = Path(os.path.normpath((root.parent if root.is_file() else root).absolute()))
    return text_name(path.relative_to(folder).as_posix() if path.is_relative_to(folder) else str(path))


def label_source(sample: Sample, root: Path | None) -> str:
    if not (file := sample.mask or sample.label_file):
        return ""
    return ", ".join(filter(None, [_within(root, file), sample.entry_of()]))


@torch.no_grad()
def _draw_case(evaluator: Evaluator, run: Runner, sample: Sample, measure: Any, root: Path | None) -> Case:
    pixels, classes = sample.image(evaluator.spec.preprocessing), evaluator.spec.classes
    predictor = evaluator.predictor
    prediction = measure if isinstance(measure, Prediction) else predictor.predict(run, [predictor.prepare(pixels)])[0]
    image, pictures = to_pil(pixels), evaluator.pictures(sample, prediction)
    overlays = [each.overlay for each in pictures if each.overlay is not None]
    size = _MARKED_SIZE if overlays and len(pictures) == 1 else _PLAIN_SIZE
    return Case(
        _within(root, sample.name),
        label_source(sample, root),
        [(each.caption, draw(image, each.overlay, classes, size, legend=False, enlarge=True)) for each in pictures],
        {name: colour for overlay in overlays for colour, name in overlay.legend(classes)},
    )


def draw_cases(
    evaluator: Evaluator, run: Runner, samples: Sequence[Sample], chosen: Mapping[int, Any], root: Path | None = None
) -> dict[int, Case]:
    """`chosen` maps samples' indices to their measures. Where one is not the whole prediction, the model runs again."""
    cases = {}
    with progress("drawing", len(chosen)) as advance:
        for index, measure in chosen.items():
            try:
                cases[index] = _draw_case(evaluator, run, samples[index], measure, root)
            except InputError as error:
                log.warning("warning: left out of the report: %s", error)
            advance()
    return cases
