"""One graph from a picture to its answer: the task's own first and last steps, traced and joined to the network."""

from typing import NamedTuple

import onnx
import torch
from onnx.compose import add_prefix_graph
from onnx.utils import Extractor
from torch import Tensor, nn

from transom.deploy.runtime import INPUT, NETWORK, PICTURE
from transom.deploy.tracing import trace
from transom.tasks.task import Task

_TRACED_PICTURE = (301, 419, 3)
_PICTURE_AXES = {PICTURE: {0: "height", 1: "width"}}


class _Before(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, picture: Tensor) -> Tensor:
        """(H, W, 3) -> (1, 3, H', W')."""
        return self.task.predictor.network_input(picture.permute(2, 0, 1))[None]


class _After(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, picture: Tensor, *outputs: Tensor) -> tuple[Tensor, ...]:
        named = dict(zip(self.task.export.output_axes, outputs, strict=True))
        answers = self.task.export.final_outputs(named, (picture.shape[0], picture.shape[1]))
        return tuple(answers[name] for name in self.task.export.answer_axes)


class Ends(NamedTuple):
    before: onnx.ModelProto
    after: onnx.ModelProto


def _example_output(value: onnx.ValueInfoProto, free: dict[int, str]) -> Tensor:
    """Zeros of an output's type, with free axes of sizes that agree only where their names do."""
    dimensions = value.type.tensor_type.shape.dim
    sides = [
        11 + sum(free[axis].encode()) % 23 if axis in free else each.dim_value or 1
        for axis, each in enumerate(dimensions)
    ]
    return torch.zeros(sides, dtype=torch.int64 if value.type.tensor_type.elem_type == onnx.TensorProto.INT64 else None)


def trace_ends(task: Task, network: onnx.ModelProto) -> Ends:
    picture = torch.zeros(_TRACED_PICTURE, dtype=torch.uint8)
    axes = {
        NETWORK + name: {axis: title for axis, title in free.items() if title != "batch"}
        for name, free in task.export.output_axes.items()
    }
    outputs = [_example_output(value, axes[NETWORK + value.name]) for value in network.graph.output]
    return Ends(
        trace(_Before(task), [picture], _PICTURE_AXES, {NETWORK + INPUT: {}}),
        trace(_After(task), [picture, *outputs], _PICTURE_AXES | axes, task.export.answer_axes),
    )


def join(ends: Ends, network: onnx.ModelProto) -> onnx.ModelProto:
    """The parts meet by name. The network's names all start with NETWORK, so that it can be taken out again."""
    before, after = (
        add_prefix_graph(part.graph, prefix, rename_inputs=False, rename_outputs=False)
        for part, prefix in zip(ends, ("before/", "after/"), strict=True)
    )
    parts = before, (inner := add_prefix_graph(network.graph, NETWORK)), after
    graph = onnx.helper.make_graph(
        [node for part in parts for node in part.node],
        "end_to_end",
        before.input,
        after.output,
        [tensor for part in parts for tensor in part.initializer],
        value_info=[*inner.input, *inner.output],
    )
    whole = onnx.helper.make_model(graph, opset_imports=network.opset_import, ir_version=network.ir_version)
    # This drops the outputs that the answer does not need, and the work on them.
    return Extractor(whole).extract_model([PICTURE], [value.name for value in after.output])
