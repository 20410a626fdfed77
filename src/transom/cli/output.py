"""Printing results. Names are printed as plain text, never as markup or terminal codes."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

from cyclopts import Parameter
from rich.cells import cell_len

Json = Annotated[bool, Parameter(help="Print JSON.")]
Device = Annotated[str, Parameter(help="auto, cuda, mps or cpu.")]
ModelName = Annotated[str, Parameter(help="A name such as win_tiny, a model folder, a run folder or an .onnx file.")]
TaskName = Annotated[str | None, Parameter(help="classify, segment, detect or instances.")]
Settings = Annotated[list[str] | None, Parameter(help="KEY=VALUE. May be repeated.")]


def plain(text: object) -> str:
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else plain(value)


def table(rows: Iterable[Sequence[Any]]) -> None:
    """Columns of text: the first flush left, and the rest flush right."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        padded = (" " * (width - cell_len(cell)) + cell for cell, width in zip(rest, widths[1:], strict=True))
        print(first + " " * (widths[0] - cell_len(first)), *padded, sep="  ")


def show(result: Mapping[str, Any], as_json: bool, as_text: Callable[[Any], None]) -> None:
    if os.environ.get("RANK", "0") != "0":
        return
    if as_json:
        # Bytes of a path that the locale could not decode are UTF-8.
        print(
            json.dumps(result, ensure_ascii=False).encode("utf-8", "surrogateescape").decode("utf-8", "replace"),
            flush=True,
        )
    else:
        as_text(result)


def print_fields(result: Mapping[str, Any]) -> None:
    for key, value in result.items():
        print(f"{key}: {f'{value:.4g}' if isinstance(value, float) else plain(value)}")


def print_scores(result: Mapping[str, Any]) -> None:
    per_class = result["per_class"]
    if len(per_class) <= 200:
        table([["class", *next(iter(per_class.values()))], *([name, *row.values()] for name, row in per_class.items())])
        print()
    table((key, value) for key, value in result.items() if key != "per_class")


def print_prediction(result: Mapping[str, Any]) -> None:
    print(plain(result["image"]))
    for each in result.get("top", ()):
        print(f"  {each['score']:6.1%}  {plain(each['label'])}")
    for each in result.get("classes", ()):
        print(f"  {each['share']:6.1%} of pixels  {plain(each['label'])}")
    for each in result.get("objects", ()):
        print(f"  {each['score']:6.1%}  {plain(each['label'])}  {[round(value) for value in each['box']]}")
    if result.get("objects") == []:
        print("  no objects")
    for key in ("mask", "overlay", "credit"):
        if key in result:
            print(f"  {key}: {plain(result[key])}")
