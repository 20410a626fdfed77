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
    print(f"\nunused: {len(result['unused'])}")
    for path in result["unused"][:_UNUSED_SHOWN]:
        print(f"  {plain(path)}")
    if len(result["unused"]) > _UNUSED_SHOWN:
        print("  --json lists the rest")
    print(f"problems: {len(result['problems'])}")
    for problem in result["problems"]:
        print(f"  {plain(problem['file'])}: {plain(problem['cause'])}")


def run(
    data: str,
    /,
    *,
    task: TaskName = None,
    images: str | None = None,
    labels: str | None = None,
    column: str | None = None,
    seed: int = 0,
    set: Settings = None,
    json: Json = False,
) -> None:
    """Say what is in a data set, and what is wrong with it.

    Args:
        data: A folder, or its CSV, JSON, XML, YAML or Parquet file.
        images: Where the images lie, relative to DATA: a file, a folder or a glob.
        labels: Where the labels lie, likewise.
        column: A table's label column.
        seed: Of the validation split, where one has to be made.
        set: bands=0,1,2 picks the bands of images that have more than three.
    """
    show(transom.check(data, task=task, images=images, labels=labels, column=column, seed=seed, set=set), json, _print)
