from collections.abc import Mapping
from typing import Any

import transom
from transom.cli.output import Device, Json, ModelName, Precision, print_scores, show, table
from transom.errors import InputError, plain

_WIDEST_MATRIX = 16
_SHOWN_APART = {"unscored_classes", "report", "image_rows", "label_mistakes", "saved"}


def _print_tenths(curve: Mapping[str, Any]) -> None:
    table([list(curve), *(row for row in zip(*curve.values(), strict=True) if round(100 * row[0]) % 10 == 0)])
    print()


def _print_evaluation(result: Mapping[str, Any]) -> None:
    """The details come first, so that the scores stay on the screen."""
    if curve := result.get("by_threshold"):
        _print_tenths(curve)
    if rare := result.get("rare_class"):
        print(f"By the threshold of the class {plain(rare['name'])}:")
        _print_tenths(rare["by_threshold"])
    if (confusion := result.get("confusion")) and len(confusion["labels"]) <= _WIDEST_MATRIX:
        rows = list(enumerate(zip(confusion["labels"], confusion["counts"], strict=True), 1))
        heading = ["truth, by prediction", *(f"[{number}]" for number, _ in rows)]
        table([heading, *([f"[{number}] {name}", *counts] for number, (name, counts) in rows)])
        print()
    print_scores({key: value for key, value in result.items() if key not in _SHOWN_APART})
    for key in ("report", "saved"):
        if key in result:
            print(f"\n{key}: {plain(result[key])}")


def run(
    model: ModelName,
    /,
    *data: str,
    out: str | None = None,
    split: str | None = None,
    images: str | None = None,
    labels: str | None = None,
    column: str | None = None,
    group: str | None = None,
    threshold: list[str] | None = None,
    recall: list[str] | None = None,
    save: str | None = None,
    multi_scale: bool = False,
    flip: bool = False,
    results: str | None = None,
    device: Device = "auto",
    precision: Precision = "auto",
    json: Json = False,
) -> None:
    """Score a model on labelled images.

    Args:
        data: A folder, or its CSV, JSON, YAML or Parquet file. Several are one set. Or a video, for its tracks.
        out: A folder for the report, a row for each image, and the likely label mistakes.
        split: train, val or test. The default is val.
        images: Where the images lie, relative to DATA: a file, a folder or a glob.
        labels: Where the labels lie, likewise.
        column: A table's label column.
        group: What makes images one group, such as a patient's: a table's column, or a pattern in their paths.
        threshold: For a classifier or anomalies, CLASS=0.2: answer with that class from this score. May be repeated.
        recall: Likewise, CLASS=90%: find the threshold that catches this share of the class.
        save: A folder for a copy of the model that has those thresholds.
        multi_scale: For a segmenter, average six scales from 0.5 to 1.75.
        flip: For a segmenter, average with the mirrored image.
        results: For a detector, a COCO results file to write.
    """
    if not data:
        raise InputError("give the labelled data to score on: transom eval MODEL DATA")
    scores = transom.evaluate(
        model,
        data,
        out=out,
        split=split,
        images=images,
        labels=labels,
        column=column,
        group=group,
        threshold=threshold,
        recall=recall,
        save=save,
        multi_scale=multi_scale,
        flip=flip,
        results=results,
        device=device,
        precision=precision,
    )
    show(scores, json, _print_evaluation)
