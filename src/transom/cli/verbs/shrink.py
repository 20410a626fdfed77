from collections.abc import Mapping
from typing import Any

import transom
from transom.cli.memory import keep_freed_memory
from transom.cli.output import Json, Settings, print_warnings, show, span, table
from transom.errors import plain


def _print_costs(result: Mapping[str, Any]) -> None:
    rows = [["", result["metric"], "95% interval", "ms", "MB"]]
    for name in ("before", "after"):
        score, ms, megabytes = (f"{result[name][key]:.1f}" for key in ("score", "ms", "megabytes"))
        rows.append([name, score, span(result[name]["interval"]), ms, megabytes])
    table(rows)
    print(f"\nIt is {result['speedup']:.1f} times as fast. Both were scored on the same {result['images']} images.")
    print(result["verdict"])
    print_warnings(result)
    print(f"\nmodel: {plain(result['model'])}\nreport: {plain(result['report'])}")


def run(
    model: str,
    /,
    *data: str,
    out: str,
    speedup: float | None = None,
    to: str | None = None,
    minutes: float | None = None,
    images: str | None = None,
    labels: str | None = None,
    column: str | None = None,
    group: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    set: Settings = None,
    json: Json = False,
) -> None:
    """Make a trained model smaller and faster, and say what that cost. The same command resumes.

    Args:
        model: A model folder, a run folder or a name.
        data: The data that it was trained on, or any folders of such photos, labelled or not.
        out: The run folder.
        speedup: How many times as fast it is to be on a CPU. The default is 3.
        to: Cut nothing, but distil it into this backbone, such as mobilenetv3_large_100.
        minutes: End in about this time.
        images: Where the images lie within DATA: a file, a folder or a glob.
        labels: Where the labels lie within DATA: a file, a folder or a glob.
        column: A table's label column.
        group: What makes images one group, such as a patient's: a table's column, or a pattern in their paths.
        seed: Of the views, the order and the augmentation.
        device: auto, cuda, cuda:N, mps or cpu.
    """
    keep_freed_memory()
    result = transom.shrink(
        model,
        list(data),
        out,
        speedup=speedup,
        to=to,
        minutes=minutes,
        images=images,
        labels=labels,
        column=column,
        group=group,
        seed=seed,
        device=device,
        set=set,
    )
    show(result, json, _print_costs)
