import transom
from transom.cli.output import Json, ModelName, Settings, TaskName, print_fields, show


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
    """Count a model's parameters and multiply-accumulates.

    Args:
        classes: By default the papers': 1000, 150 or 80.
        size: HEIGHTxWIDTH. By default the papers'.
    """
    show(transom.info(model, task=task, classes=classes, size=size, set=set), json, print_fields)
