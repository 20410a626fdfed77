"""The network as an ONNX graph: for every image size or for one, in float or int8."""

import math
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime
import torch
from onnx.helper import make_node
from onnx.numpy_helper import to_array
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

from transom.deploy.runtime import INPUT
from transom.deploy.tracing import quiet, trace
from transom.errors import InputError
from transom.tasks.task import Task

TRACED_SIZE = (283, 315)  # several windows at every stage, and no two sizes that agree by chance
LARGEST_TOP_K = 3840  # that TensorRT takes


def network_graph(task: Task, network: nn.Module) -> onnx.ModelProto:
    if shape := task.spec.preprocessing.fixed_shape:
        traced = trace(task.export.module(network), [torch.zeros(1, 3, *shape)], {INPUT: {}}, task.export.output_axes)
        return _with_short_rankings(_folded(traced))
    return any_size_graph(task, task.export.module(network))


def any_size_graph(task: Task, module: nn.Module) -> onnx.ModelProto:
    axes = {2: "height", 3: "width"} | ({0: "batch"} if task.export.takes_batches else {})
    example = torch.zeros(2 if task.export.takes_batches else 1, 3, *TRACED_SIZE)
    return trace(module, [example], {INPUT: axes}, task.export.output_axes)


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Work out all that does not depend on the pixels. At this level, ONNX Runtime keeps to standard operators."""
    with TemporaryDirectory() as scratch:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(Path(scratch, "folded.onnx")), 3
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], disabled_optimizers=["MatMulAddFusion"]
        )
        folded = onnx.load(options.optimized_model_filepath)
    del folded.opset_import[:], folded.graph.value_info[:]
    folded.opset_import.extend(model.opset_import)  # it lists its own domains, used or not
    return folded


def _ranking_in_turns(node: onnx.NodeProto, count: int) -> Iterator[onnx.NodeProto]:
    """A `TopK` of `count` as several. Each takes the best that the earlier ones left."""
    axis = next((each.i for each in node.attribute if each.name == "axis"), -1)
    left, values, indices = node.input[0], list[str](), list[str]()
    yield make_node("Constant", [], [worst := f"{node.name}/worst"], value_float=-math.inf)
    for first in range(0, count, LARGEST_TOP_K):
        name = f"{node.name}/{first}"
        if values:
            yield make_node("Add", [values[-1], worst], [f"{name}/taken"])
            yield make_node("ScatterElements", [left, indices[-1], f"{name}/taken"], [f"{name}/left"], axis=axis)
            left = f"{name}/left"
        values.append(f"{name}/values")
        indices.append(f"{name}/indices")
        yield make_node("Constant", [], [f"{name}/count"], value_ints=[min(LARGEST_TOP_K, count - first)])
        yield make_node("TopK", [left, f"{name}/count"], [values[-1], indices[-1]], axis=axis)
    for parts, whole in zip((values, indices), node.output, strict=True):
        yield make_node("Concat", parts, [whole], axis=axis)


def _with_short_rankings(model: onnx.ModelProto) -> onnx.ModelProto:
    """A detector of crowds ranks more candidates than TensorRT can at once."""
    constants, nodes = {each.name: each for each in model.graph.initializer}, list[onnx.NodeProto]()
    for node in model.graph.node:
        is_ranking = node.op_type == "TopK" and node.input[1] in constants
        count = to_array(constants[node.input[1]]).item() if is_ranking else 0
        nodes += _ranking_in_turns(node, count) if count > LARGEST_TOP_K else [node]
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """The blocks' and merges' linear layers in int8. Heads, convolutions and DCPE stay in float."""
    matrices = {each.name for each in model.graph.initializer if len(each.dims) == 2}
    chosen = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
    if not chosen:
        raise InputError("nothing was written: --int8 is for linear layers, and this backbone has none; leave it out")
    with TemporaryDirectory() as scratch, quiet():
        onnx.save(model, path := Path(scratch, "model.onnx"))
        # 7-bit weights: without VNNI, sums of full 8-bit products saturate.
        quantize_dynamic(
            path,
            path,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
            nodes_to_quantize=chosen,
        )
        return onnx.load(path)
