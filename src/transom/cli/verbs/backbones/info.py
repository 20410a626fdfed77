from typing import Any

import transom
from transom.cli.output import Json, ModelName, Settings, TaskName, print_fields, show
from transom.errors import plain


def _print(result: dict[str, Any]) -> None:
    print_fields({key: value for key, value in result.items() if key != "card"})
    if "card" in result:
        print("", *map(plain, result["card"].splitlines()), sep="\n")


def run(
    model: ModelName,
    /,
    *,
    task: TaskName = None,
    classes: int | None = None,
    size: str | None = None,
    set: Settings = None,
    json: Json = False,
) -> None:
    """Count a model's parameters and multiply-accumulates, and print its card.

    Args:
        classes: By default the papers': 1000, 150 or 80.
        size: HEIGHTxWIDTH. By default the papers'.
    """
    show(transom.info(model, task=task, classes=classes, size=size, set=set), json, _print)
