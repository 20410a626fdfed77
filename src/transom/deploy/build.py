"""Making an ONNX file's content, and checking each step."""

from typing import Any

import numpy as np
import onnx
from torch import Tensor, nn

from transom.deploy import end_to_end, graph, verify
from transom.deploy.metadata import describe
from transom.deploy.runtime import open_session, runner_of
from transom.errors import InputError
from transom.tasks.parts import Runner
from transom.tasks.task import Task


def _runner(model: onnx.ModelProto, int8: bool) -> Runner:
    return runner_of(open_session(model.SerializeToString()), int8)


def build_file(
    task: Task, network: nn.Module, photo: Tensor, int8: bool, with_ends: bool
) -> tuple[bytes, Runner, dict[str, Any]]:
    """The file, a runner of its network, and what the checks on `photo` (3, H, W) found."""
    model, expected = graph.network_graph(task, network), task.export.runner(network)
    difference, _ = verify.compare_networks(task, expected, run := _runner(model, False), photo)
    difference = float(np.maximum(difference, verify.compare_prompted(task, network, model, photo)))  # NaN stays
    if not difference <= verify.TOLERANCE:
        raise InputError(
            f"nothing was written: its outputs differ from PyTorch's by {difference:.3g}, over {verify.TOLERANCE}"
        )
    checks: dict[str, Any] = {"max_difference": difference}
    if int8:
        model = graph.quantised(model)
        changes = verify.compare_networks(task, expected, run := _runner(model, True), photo)
        checks["int8_max_difference"], checks["int8_same_answers"] = changes
    if with_ends:
        ends = end_to_end.trace_ends(task, model)
        model = end_to_end.join(ends, model)
        if not (agreement := verify.compare_ends(task, ends, run, model, photo)) >= verify.LEAST_AGREEMENT:
            raise InputError(f"nothing was written: only {agreement:.1f}% of its end-to-end values are `predict`'s")
    describe(model, task, "int8" if int8 else "fp32", with_ends)
    return model.SerializeToString(), run, checks
