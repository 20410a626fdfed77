from typing import Any

import transom
from transom.cli.output import Json, TaskName, plain, show, table


def _print(result: dict[str, Any]) -> None:
    splits = result["splits"]
    print(f"{result['task']}, from {result['format']}, with {len(result['classes'])} classes\n")
    columns = [
        split.get("per_class") or {name: f"{share:.2%}" for name, share in split["pixel_share"].items()}
        for split in splits.values()
    ]
    totals = [
        [f"all {key}", *(split[key] for split in splits.values())]
        for key in ("images", "objects")
        if key in splits["train"]
    ]
    table([["class", *splits], *([name, *(column[name] for column in columns)] for name in columns[0]), *totals])
    print(f"\nproblems: {len(result['problems'])}")
    for problem in result["problems"]:
        print(f"  {plain(problem['file'])}: {plain(problem['cause'])}")


def run(data: str, /, *, task: TaskName = None, seed: int = 0, json: Json = False) -> None:
    """Say what is in a data set, and what is wrong with it.

    Args:
        data: A folder, or its CSV, JSON, YAML or Parquet file.
        seed: Of the validation split, where one has to be made.
    """
    show(transom.check(data, task=task, seed=seed), json, _print)
