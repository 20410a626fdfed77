import transom
from transom.cli.output import Json, show


def _print(result: dict[str, int]) -> None:
    print(f"pre-labels confirmed: {result['confirmed']}; still unchecked: {result['left']}")


def run(data: str, /, *images: str, labels: str | None = None, json: Json = False) -> None:
    """Mark pre-labels that you checked and left unchanged as yours, so that they may validate and are never replaced.

    Args:
        data: The folder that holds the pre-labels.
        images: The images that you checked, or folders of them. The default is all.
        labels: Where the labels lie, if the folder holds several formats.
    """
    show(transom.confirm(data, *images, labels=labels), json, _print)
