"""`report.html`: how a run went, and where its best model is wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from transom.data.dataset import Sample
from transom.data.images import to_pil
from transom.data.listing import text_name
from transom.engine.trainer import Progress
from transom.report.drawing import VERDICT_COLOURS, class_colour, draw, shown_classes
from transom.report.pages import write_page
from transom.report.plots import line_plot
from transom.tasks.base import ClassMapping, Runner, Scores, Task
from transom.tasks.predictions import LabelMap, Objects

_CURVES_SHOWN, _PICTURE_SIZE = 12, 480


@torch.no_grad()
def _case(task: Task, run: Runner, sample: Sample, mapping: ClassMapping) -> dict[str, Any]:
    image, classes = sample.image(task.spec.preprocessing), task.spec.classes
    pictures = task.pictures(sample, mapping, task.predict(run, [task.prepare(image)])[0])
    key: dict[str, str] = {}
    for picture in pictures:
        if isinstance(picture.overlay, LabelMap):
            key |= {classes[label]: class_colour(label) for label in shown_classes(picture.overlay.ids)}
        elif isinstance(picture.overlay, Objects):
            key |= VERDICT_COLOURS
    drawn = [
        (each.caption, draw(to_pil(image), each.overlay, classes, _PICTURE_SIZE, legend=False)) for each in pictures
    ]
    return {"name": text_name("/".join(Path(sample.name).parts[-2:])), "pictures": drawn, "key": key}


def write_report(
    path: Path,
    task: Task,
    run: Runner,
    samples: Sequence[Sample],
    mapping: ClassMapping,
    progress: Progress,
    recipe: dict[str, Any],
) -> None:
    scores, history = Scores(**progress.best or {}), progress.history
    curves = dict(list(scores.curves.items())[:_CURVES_SHOWN])
    recalls = np.linspace(0, 1, 101).tolist()
    write_page(
        path,
        "training.html",
        title=text_name(path.parent.resolve().name),
        task=task,
        scores=scores,
        images=len(samples),
        best=next(line for line in history if line["step"] == progress.best_step),
        plots=[
            line_plot(
                [([step for step, _ in progress.losses], [loss for _, loss in progress.losses])],
                "step",
                "training loss",
            ),
            line_plot(
                [([line["epoch"] for line in history], [line[task.score_key] for line in history])],
                "epoch",
                f"validation {task.score_key}",
            ),
        ],
        curves=line_plot([(recalls, ys) for ys in curves.values()], "recall", "precision", (0, 1.02))
        if curves
        else None,
        curve_key={name: class_colour(index) for index, name in enumerate(curves)},
        cases=[_case(task, run, samples[index], mapping) for index in scores.worst],
        recipe=recipe,
    )
