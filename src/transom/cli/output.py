"""Printing results. Names are printed as plain text, never as markup or terminal codes."""

import io
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any

from cyclopts import Parameter

from transom.errors import plain

Json = Annotated[bool, Parameter(help="Print JSON.")]
Device = Annotated[str, Parameter(help="auto, cuda, mps or cpu.")]
Precision = Annotated[str, Parameter(help="auto, fp32, bf16, fp16 or int8.")]
ModelName = Annotated[str, Parameter(help="A name such as win_tiny, a model folder, a run folder or an .onnx file.")]
TaskName = Annotated[str | None, Parameter(help="classify, tag, segment, detect, instances or anomaly.")]
Settings = Annotated[list[str] | None, Parameter(help="KEY=VALUE. May be repeated.")]

_NEVER_WRAP = 10_000
_SAID_IN_WORDS = {"metric", "interval", "warnings"}


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.2g}" if 0 < value < 0.01 else f"{value:.2f}"
    return "-" if value is None else plain(value)


def table(rows: Iterable[Sequence[Any]]) -> None:
    """Columns of text: the first flush left, and the rest flush right."""
    from rich.console import Console
    from rich.table import Table

    cells = [[_cell(value) for value in row] for row in rows]
    grid = Table.grid(padding=(0, 2))
    for index in range(max(map(len, cells), default=0)):
        grid.add_column(justify="right" if index else "left")
    for row in cells:
        grid.add_row(*row)
    Console(file=(text := io.StringIO()), width=_NEVER_WRAP, markup=False, emoji=False, highlight=False).print(grid)
    print(text.getvalue(), end="")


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
    """The main score and the warnings come last, where they stay on the screen."""
    per_class = result["per_class"]
    if len(per_class) <= 200:
        table([["class", *next(iter(per_class.values()))], *([name, *row.values()] for name, row in per_class.items())])
        print()
    table((key, value) for key, value in result.items() if key not in _SAID_IN_WORDS and not isinstance(value, dict))
    if result.get("interval"):
        print(f"\n{result['metric']} {result[result['metric']]:.1f} (95% interval: {span(result['interval'])})")
    print_warnings(result)


def span(interval: Sequence[float], sign: str = "") -> str:
    return f"{interval[0]:{sign}.1f} to {interval[1]:{sign}.1f}"


def print_warnings(result: Mapping[str, Any]) -> None:
    for warning in result.get("warnings", ()):
        print(plain(warning))


def print_prediction(result: Any) -> None:
    print(plain(result.image) + (f", frame {result.frame} at {result.seconds:.2f} s" if "frame" in result else ""))
    paths = [f"{key}: {result[key]}" for key in ("mask", "overlay", "credit") if key in result]
    for line in [*result.lines(), *paths]:
        print(f"  {plain(line)}")
