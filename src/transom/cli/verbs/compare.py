from collections.abc import Mapping
from typing import Annotated, Any

from cyclopts import Parameter

import transom
from transom.cli.output import Device, Json, Precision, print_warnings, show, span, table
from transom.errors import plain


def _print_comparison(result: Mapping[str, Any]) -> None:
    rows = [["model", result["metric"], "95% interval", "difference", "95% interval", "ms", "MB"]]
    for each in result["models"]:
        difference = [f"{each['difference']:+.1f}", span(each["difference_interval"], "+")]
        score, costs = [f"{each['score']:.1f}", span(each["interval"])], [f"{each[k]:.1f}" for k in ("ms", "megabytes")]
        rows.append([each["name"], *score, *(difference if each["verdict"] else ["", ""]), *costs])
    table(rows)
    print(f"\nEach model was scored on the same {result['images']} images.")
    print_warnings(result)
    for each in result["models"]:
        for warning in each["warnings"]:
            print(plain(f"{each['name']}: {warning}"))
    for each in result["models"][1:]:
        print(plain(each["verdict"]))
    if "report" in result:
        print(f"\nreport: {plain(result['report'])}")


def run(
    *models: str,
    data: Annotated[list[str], Parameter(consume_multiple=True)],
    out: str | None = None,
    split: str | None = None,
    images: str | None = None,
    labels: str | None = None,
    column: str | None = None,
    group: str | None = None,
    device: Device = "auto",
    precision: Precision = "auto",
    json: Json = False,
) -> None:
    """Score several models on the same unseen images, and say which differences are real.

    Args:
        models: Names, model folders, run folders or .onnx files. Each is set against the first.
        data: A folder, or its CSV, JSON, YAML or Parquet file. Several are one set.
        out: A folder for a page with the classes and the images on which they differ most.
        split: train, val or test. The default is val.
        images: Where the images lie, relative to DATA: a file, a folder or a glob.
        labels: Where the labels lie, likewise.
        column: A table's label column.
        group: What makes images one group, such as a patient's: a table's column, or a pattern in their paths.
    """
    result = transom.compare(
        models,
        data,
        out=out,
        split=split,
        images=images,
        labels=labels,
        column=column,
        group=group,
        device=device,
        precision=precision,
    )
    show(result, json, _print_comparison)
