from collections.abc import Mapping
from typing import Annotated, Any

from cyclopts import Parameter

import transom
from transom.cli.output import Json, ModelName, print_fields, print_warnings, show


def _print_export(result: Mapping[str, Any]) -> None:
    print_fields({key: value for key, value in result.items() if key != "warnings"})
    print_warnings(result)


def run(
    model: ModelName,
    /,
    *,
    out: str,
    end_to_end: bool = False,
    size: str | None = None,
    int8: bool = False,
    data: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    images: str | None = None,
    labels: str | None = None,
    column: str | None = None,
    group: str | None = None,
    json: Json = False,
) -> None:
    """Write one ONNX file, checked against PyTorch.

    Args:
        out: The .onnx file.
        end_to_end: The file takes a picture of any size, and gives final answers in its pixels.
        size: HEIGHTxWIDTH. Fix the network's input, for TensorRT and phones. By default it takes every size.
        int8: Quantise the linear layers, and report the change.
        data: Labelled images on which to score both the model and the file. They are read as by eval.
        images: Where those images lie, relative to the data: a file, a folder or a glob.
        labels: Where their labels lie, likewise.
        column: A table's label column.
        group: What makes images one group, such as a patient's: a table's column, or a pattern in their paths.
    """
    flags: dict[str, Any] = {"data": data, "images": images, "labels": labels, "column": column, "group": group}
    show(transom.export(model, out, end_to_end=end_to_end, size=size, int8=int8, **flags), json, _print_export)
