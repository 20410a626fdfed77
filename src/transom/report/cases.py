"""One labelled image, drawn with what the model made of it."""

from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from transom.data.dataset import Sample
from transom.data.images import to_pil
from transom.data.listing import text_name
from transom.report.drawing import VERDICT_COLOURS, class_colour, draw, shown_classes
from transom.tasks.base import ClassMapping, Runner, Task
from transom.tasks.predictions import LabelMap, Objects


class Case(NamedTuple):
    name: str
    pictures: list[tuple[str, Image.Image]]  # each with its caption
    key: dict[str, str]  # what each colour means


@torch.no_grad()
def draw_case(task: Task, run: Runner, sample: Sample, mapping: ClassMapping, longest: int) -> Case:
    image, classes = sample.image(task.spec.preprocessing), task.spec.classes
    pictures = task.pictures(sample, mapping, task.predict(run, [task.prepare(image)])[0])
    key: dict[str, str] = {}
    for picture in pictures:
        if isinstance(picture.overlay, LabelMap):
            key |= {classes[label]: class_colour(label) for label in shown_classes(picture.overlay.ids)}
        elif isinstance(picture.overlay, Objects):
            key |= VERDICT_COLOURS
    drawn = [(each.caption, draw(to_pil(image), each.overlay, classes, longest, legend=False)) for each in pictures]
    return Case(text_name("/".join(Path(sample.name).parts[-2:])), drawn, key)
