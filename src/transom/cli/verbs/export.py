import transom
from transom.cli.output import Json, ModelName, print_fields, show


def run(
    model: ModelName,
    /,
    *,
    out: str,
    end_to_end: bool = False,
    size: str | None = None,
    int8: bool = False,
    data: str | None = None,
    json: Json = False,
) -> None:
    """Write one ONNX file, checked against PyTorch.

    Args:
        out: The .onnx file.
        end_to_end: The file takes a uint8 picture of any size, and gives final answers in its pixels.
        size: HEIGHTxWIDTH. Fix the network's input, for TensorRT and phones. By default it takes every size.
        int8: Quantise the linear layers, and report the change.
        data: Labelled images on which to score both the model and the file.
    """
    show(transom.export(model, out, end_to_end=end_to_end, size=size, int8=int8, data=data), json, print_fields)
