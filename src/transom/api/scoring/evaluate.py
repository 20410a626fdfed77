"""`eval`."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast

from transom.api.predicting.model import load
from transom.api.scoring.thresholds import Asked, ByClass, check_destination, save_with_thresholds
from transom.api.scoring.tracks import evaluate_tracks, only_video
from transom.api.scoring.unseen import data_to_score
from transom.data.dataset import DataSet
from transom.data.discover.names import some
from transom.data.listing import text_name
from transom.data.splits.notices import WHY_LEFT_OUT
from transom.engine.evaluation import measure_samples
from transom.errors import InputError
from transom.files import OwnFiles
from transom.report.evaluation import FILES, write_evaluation
from transom.report.folder import output_folder
from transom.tasks.detect.scoring.evaluator import BoxEvaluator
from transom.tasks.parts import Scores
from transom.tasks.parts.mapping import Shared

Data = str | Path | Sequence[str | Path]


def scores_as_result(scores: Scores, images: int) -> dict[str, Any]:
    appraisal = {"metric": scores.metric, "interval": scores.interval, "warnings": scores.warnings}
    return {"images": images, **scores.metrics, **appraisal, "per_class": scores.per_class}


def omissions(data: DataSet, shared: Shared) -> list[str]:
    """What was not scored, in sentences."""
    said = [f"Not scored: {count} images that {WHY_LEFT_OUT[why]}." for why, count in data.left_out.items()]
    if shared.unscored:
        who = "The model lacks" if len(shared.mappings) == 1 else "Not every model has"
        said.append(f"{who} these classes, which are not scored: {some(shared.unscored, 20)}.")
    return said


def evaluate(
    model: str | Path,
    data: Data,
    *,
    out: str | Path | None = None,
    split: str | None = None,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    group: str | None = None,
    threshold: ByClass = None,
    recall: ByClass = None,
    save: str | Path | None = None,
    multi_scale: bool = False,
    flip: bool = False,
    results: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> dict[str, Any]:
    """Score `model` on labelled data, by default on its validation split.

    `out` is a folder for the report, a row for each image and the likely label mistakes. `results` names a COCO file.
    `threshold` and `recall` say when a classifier answers with a class, and `save` is a folder for a copy that does so.
    Where `data` is one video, its tracks are scored against the MOT rows in `labels`.
    """
    loaded = load(model, device=device, precision=precision, multi_scale=multi_scale, flip=flip)
    if video := only_video(data):
        unfit: dict[str, Any] = {"out": out, "split": split, "images": images, "column": column, "group": group}
        unfit |= {"threshold": threshold, "recall": recall, "save": save, "results": results}
        return evaluate_tracks(loaded, video, labels, **unfit)
    task, written = loaded.task, {}
    if results is not None:
        if not issubclass(task.parts.evaluator, BoxEvaluator):
            raise InputError(f"a COCO results file holds objects, and this model's task is {task.name}")
        results_folder = OwnFiles(Path(results).parent, "eval")
        results_folder.check(Path(results))
    asked = Asked.of(task.spec, threshold, recall) if threshold or recall else None
    if save is not None:
        if not asked:
            raise InputError("--save writes the model with new thresholds, so it needs --threshold or --recall")
        check_destination(model, Path(save))
    flags: dict[str, Any] = {"images": images, "labels": labels, "column": column, "group": group}
    dataset, split = data_to_score(data, [task.spec], split=split, **flags)
    shared = Shared.of(dataset, split, [task.spec])
    samples, (mapping,), warnings = shared.samples, shared.mappings, omissions(dataset, shared)
    with ExitStack() as held:
        if out is not None:
            files = held.enter_context(output_folder(Path(out), "eval"))
            for name in FILES.values():
                files.check(files.folder / name)
        task = asked.watching(task) if asked else task
        measures = measure_samples(task.evaluator(mapping), loaded.run, samples, loaded.device)
        if asked:
            task, caveats = asked.fitted(task, mapping, samples, measures)
            warnings += caveats
        evaluator = task.evaluator(mapping)
        scores = evaluator.appraise(samples, measures, evaluator.summarise(samples, measures))
        scores.warnings += warnings
        if results is not None:
            entries = cast(BoxEvaluator, evaluator).results_file(dataset, split, measures)
            results_folder.write(Path(results), json.dumps(entries).encode())
        if out is not None:
            title = text_name(f"{Path(model).absolute().name} on {dataset.root.resolve().name}, {split}")
            written = write_evaluation(files, evaluator, loaded.run, samples, measures, scores, title, dataset.root)
    if save is not None:
        save_with_thresholds(model, task.spec, Path(save))
        written["saved"] = str(save)
    details = {key: getattr(scores, key) for key in ("by_threshold", "confusion", "reliability", "rare_class")}
    details |= {"unscored_classes": shared.unscored, "left_out": dataset.left_out}
    return scores_as_result(scores, len(samples)) | {key: value for key, value in details.items() if value} | written
