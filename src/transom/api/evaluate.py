"""`eval`."""

from pathlib import Path
from typing import Any

from transom.api.model import load
from transom.data.loading import announce_problems, load_for_scoring
from transom.engine.evaluation import measure_samples
from transom.errors import FileError, InputError
from transom.files import read_json, write_json
from transom.tasks.base import ClassMapping, Scores
from transom.tasks.detect.metric import coco_results
from transom.tasks.detect.task import Detect


def scores_as_result(scores: Scores, images: int) -> dict[str, Any]:
    return {"images": images, **scores.metrics, "per_class": scores.per_class}


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    split: str | None = None,
    multi_scale: bool = False,
    flip: bool = False,
    results: str | Path | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Score `model` on labelled data, by default on its validation split. `results` names a COCO file to write."""
    loaded = load(model, device=device, multi_scale=multi_scale, flip=flip)
    task, spec = loaded.task, loaded.task.spec
    if results is not None:
        if not isinstance(task, Detect):
            raise InputError(f"a COCO results file holds objects, and this model's task is {task.name}")
        if Path(results).exists() and not isinstance(read_json(Path(results)), list):
            raise FileError(results, "exists and is not a results file; choose another name")
        Path(results).parent.mkdir(parents=True, exist_ok=True)
    dataset, name = load_for_scoring(data, task.name, split, spec.held_out)
    announce_problems(dataset)
    samples, mapping = dataset.splits[name], ClassMapping.of(dataset, name, spec)
    measures = measure_samples(task, loaded.run, samples, mapping)
    if results is not None:
        own = dataset.category_ids.get(name) or {label: index + 1 for index, label in enumerate(dataset.classes)}
        write_json(
            Path(results), coco_results(samples, measures, [own.get(label) for label in spec.classes]), indent=None
        )
    return scores_as_result(task.summarise(samples, mapping, measures), len(samples))
