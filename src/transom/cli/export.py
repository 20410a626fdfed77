import transom
from transom.cli.output import Json, ModelName, print_fields, show


def run(model: ModelName, /, *, out: str, int8: bool = False, json: Json = False) -> None:
    """Write one ONNX file for every image size, checked against PyTorch.

    Args:
        out: The .onnx file.
        int8: Quantise the linear layers, and report the change.
    """
    show(transom.export(model, out, int8=int8), json, print_fields)
