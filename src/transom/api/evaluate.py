"""`eval`."""

import json
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, cast

from transom.api.predicting.model import load
from transom.console import log
from transom.data.dataset import DataSet
from transom.data.listing import text_name
from transom.data.loading import announce_problems, load_for_scoring
from transom.engine.evaluation import measure_samples
from transom.errors import InputError
from transom.files import OwnFiles
from transom.models.spec import ModelSpec
from transom.registry import listed
from transom.report.evaluation import FILES, write_evaluation
from transom.report.folder import output_folder
from transom.tasks.detect.scoring.evaluator import BoxEvaluator
from transom.tasks.parts import ClassMapping, Scores


def scores_as_result(scores: Scores, images: int) -> dict[str, Any]:
    appraisal = {"metric": scores.metric, "interval": scores.interval, "warnings": scores.warnings}
    return {"images": images, **scores.metrics, **appraisal, "per_class": scores.per_class}


def _load_data(data: str | Path, spec: ModelSpec, split: str | None, flags: dict[str, Any]) -> tuple[DataSet, str]:
    """A flag that is not given takes the value that training had, unless this data is laid out otherwise."""
    read = partial(
        load_for_scoring, data, listed(spec.task).labels, split, spec.held_out, pixels=spec.preprocessing, **flags
    )
    root = Path(data).absolute()
    stored: dict[str, Any] = {
        key: value
        for key, value in spec.data_flags.items()
        if flags[key] is None and (root / value).is_relative_to(root)  # an absolute path would bring back the old data
    }
    if not stored:
        return read()
    words = " ".join(f"--{key} {value}" for key, value in stored.items())
    try:
        found = read(**stored)
    except InputError as error:
        log.warning("warning: reading this data without training's %s, which fails here: %s", words, error)
        return read()
    log.info("read the data with %s, as training did", words)
    return found


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    out: str | Path | None = None,
    split: str | None = None,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    multi_scale: bool = False,
    flip: bool = False,
    results: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    """Score `model` on labelled data, by default on its validation split.

    `out` is a folder for the report, a row for each image and the likely label mistakes. `results` names a COCO file.
    """
    loaded = load(model, device=device, precision=precision, multi_scale=multi_scale, flip=flip)
    task, written = loaded.task, {}
    if results is not None:
        if not issubclass(task.parts.evaluator, BoxEvaluator):
            raise InputError(f"a COCO results file holds objects, and this model's task is {task.name}")
        results_folder = OwnFiles(Path(results).parent, "eval")
        results_folder.check(Path(results))
    dataset, split = _load_data(data, task.spec, split, {"images": images, "labels": labels, "column": column})
    announce_problems(dataset)
    samples, evaluator = dataset.splits[split], task.evaluator(ClassMapping.of(dataset, split, task.spec))
    with ExitStack() as held:
        if out is not None:
            files = held.enter_context(output_folder(Path(out), "eval"))
            for name in FILES.values():
                files.check(files.folder / name)
        measures = measure_samples(evaluator, loaded.run, samples, loaded.device)
        scores = evaluator.appraise(samples, measures, evaluator.summarise(samples, measures))
        if results is not None:
            entries = cast(BoxEvaluator, evaluator).results_file(dataset, split, measures)
            results_folder.write(Path(results), json.dumps(entries).encode())
        if out is not None:
            title = text_name(f"{Path(model).absolute().name} on {Path(data).resolve().name}, {split}")
            written = write_evaluation(files, evaluator, loaded.run, samples, measures, scores, title)
    details = {"by_threshold": scores.by_threshold, "confusion": scores.confusion, "reliability": scores.reliability}
    return scores_as_result(scores, len(samples)) | {key: value for key, value in details.items() if value} | written
