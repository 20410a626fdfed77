"""`export`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transom.api.predict import DEMO_PHOTO
from transom.api.sources import is_onnx, open_network
from transom.console import log
from transom.data.images import read_image
from transom.errors import FileError, require_extra
from transom.tasks.base import Task


def export(model: str | Path, out: str | Path, *, int8: bool = False) -> dict[str, Any]:
    """Write one ONNX file for every image size, once it has matched PyTorch at sizes that were not traced."""
    require_extra("onnx", "onnx", "onnxruntime", "onnxscript")
    from transom.deploy import graph, runtime, verify

    out = Path(out)
    if not is_onnx(out) or out.is_dir():
        raise FileError(out, "--out must name a file that ends in .onnx")
    task, network = open_network(model)
    photo, expected = read_image(DEMO_PHOTO), Task.runner(task, network)  # with every exported output
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        path = Path(scratch, "float.onnx")
        log.info("tracing %s; this takes a few minutes", model)
        graph.write_float(task, network, path)
        difference = verify.largest_difference(task, expected, runtime.open_onnx(path)[1], photo)
        if not difference <= verify.TOLERANCE:
            raise FileError(
                out, f"not written: its outputs differ from PyTorch's by {difference:.3g}, over {verify.TOLERANCE}"
            )
        result: dict[str, Any] = {"file": str(out), "task": task.name, "max_difference": difference}
        if int8:
            source, path = path, Path(scratch, "int8.onnx")
            graph.write_int8(task, source, path)
            run = runtime.open_onnx(path)[1]
            result["int8_max_difference"] = verify.largest_difference(task, expected, run, photo)
            result["int8_same_answers"] = verify.same_answers(task, expected, run, photo)
        path.replace(out)
    return result | {"megabytes": out.stat().st_size / 1e6}
