from typing import Any

import transom
from transom.cli.output import Json, Settings, TaskName, show, table
from transom.errors import plain

_UNUSED_SHOWN = 20


def _print(result: dict[str, Any]) -> None:
    splits = result["splits"]
    print(f"{result['task']}, from {result['format']}, with {len(result['classes'])} classes")
    for part, where in result["read"].items():
        print(f"  {part}: {plain(where)}")
    print()
    columns = [
        split.get("per_class") or {name: f"{share:.2%}" for name, share in split["pixel_share"].items()}
        for split in splits.values()
    ]
    totals = [
        [f"all {key}", *(split[key] for split in splits.values())]
        for key in ("images", "objects", "crowds")
        if any(split.get(key) for split in splits.values())
    ]
    table([["class", *splits], *([name, *(column[name] for column in columns)] for name in columns[0]), *totals])
    if result["guessed"]:
        print(f"\nunchecked guesses: {result['guessed']}; correct them, or accept them with `transom confirm`")
    print(f"\nunused: {len(result['unused'])}")
    for path in result["unused"][:_UNUSED_SHOWN]:
        print(f"  {plain(path)}")
    if len(result["unused"]) > _UNUSED_SHOWN:
        print("  --json lists the rest")
    print(f"problems: {len(result['problems'])}")
    for problem in result["problems"]:
        print(f"  {plain(problem['file'])}: {plain(problem['cause'])}")


def run(
    *data: str,
    task: TaskName = None,
    images: str | None = None,
    labels: str | None = None,
    column: str | None = None,
    group: str | None = None,
    model: str | None = None,
    seed: int = 0,
    set: Settings = None,
    json: Json = False,
) -> None:
    """Say what is in a data set, and what is wrong with it.

    Args:
        data: A folder, or its CSV, JSON, XML, YAML or Parquet file. Several are one set.
        images: Where the images lie, relative to DATA: a file, a folder or a glob.
        labels: Where the labels lie, likewise.
        column: A table's label column.
        group: What must stay on one side of the split: a table's column, or a pattern such as 'patient_(\\d+)'.
        model: The model that training would start from, whose memory of its images decides the split.
        seed: Of the validation split, where one has to be made.
        set: bands=0,1,2 picks the bands of images that have more than three.
    """
    result = transom.check(
        data, task=task, images=images, labels=labels, column=column, group=group, model=model, seed=seed, set=set
    )
    show(result, json, _print)
