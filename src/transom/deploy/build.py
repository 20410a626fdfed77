"""Making an ONNX file's content, and checking each step."""

from textwrap import shorten
from typing import Any

import numpy as np
import onnx
from torch import Tensor, nn

from transom.deploy import graph, verify
from transom.deploy.end_to_end import Ends
from transom.deploy.metadata import describe
from transom.deploy.runtime import open_session, runner_of
from transom.errors import InputError
from transom.tasks.parts import Runner
from transom.tasks.task import Task


def _runner(model: onnx.ModelProto, int8: bool) -> Runner:
    return runner_of(open_session(model.SerializeToString()), int8)


def _not_exportable(task: Task, cause: str) -> InputError:
    name, preprocessing = task.spec.architecture, task.spec.preprocessing
    if shape := preprocessing.fixed_shape:
        return InputError(f"nothing was written: {name} cannot be exported at --size {shape[0]}x{shape[1]} ({cause})")
    side = preprocessing.size or 512
    return InputError(
        f"nothing was written: {name} cannot be exported for images of every size ({cause}). "
        f"Fix the size, as in --size {side}x{side}"
    )


def _checked_network(task: Task, network: nn.Module, photo: Tensor) -> tuple[onnx.ModelProto, Runner, float]:
    """Its graph, a runner of that, and their largest difference from PyTorch."""
    try:
        model = graph.network_graph(task, network)
        difference, _ = verify.compare_networks(task, task.export.runner(network), run := _runner(model, False), photo)
    except Exception as error:  # timm's models, the tracer and ONNX Runtime share no base class
        raise _not_exportable(task, f"{type(error).__name__}: {shorten(str(error), 200)}") from error
    difference = float(np.maximum(difference, verify.compare_prompted(task, network, model, photo)))  # NaN stays
    if not difference <= verify.TOLERANCE:
        raise _not_exportable(task, f"its outputs differ from PyTorch's by {difference:.3g}, over {verify.TOLERANCE}")
    return model, run, difference


def build_file(
    task: Task, network: nn.Module, photo: Tensor, int8: bool, with_ends: bool
) -> tuple[bytes, Runner, dict[str, Any]]:
    """The file, a runner of its network, and what the checks on `photo` (3, H, W) found."""
    model, run, difference = _checked_network(task, network, photo)
    checks: dict[str, Any] = {"max_difference": difference}
    if int8:
        model = graph.quantised(model)
        changes = verify.compare_networks(task, task.export.runner(network), run := _runner(model, True), photo)
        checks["int8_max_difference"] = max(changes[0], verify.compare_prompted(task, network, model, photo))
        checks["int8_same_answers"] = changes[1]
    if with_ends:
        ends = Ends(task, model)
        if not (agreement := verify.compare_ends(task, ends, model, run, photo)) >= verify.LEAST_AGREEMENT:
            raise InputError(f"nothing was written: only {agreement:.1f}% of its end-to-end values are `predict`'s")
        model = ends.around(model)
    describe(model, task, "int8" if int8 else "fp32", with_ends)
    return model.SerializeToString(), run, checks
