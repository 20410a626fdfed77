"""The network as an ONNX graph: for every image size or for one, in float or int8."""

from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import onnxruntime
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

from transom.deploy.runtime import INPUT
from transom.deploy.tracing import quiet, trace
from transom.tasks.task import Task

TRACED_SIZE = (283, 315)  # several windows at every stage, and no two sizes that agree by chance


def network_graph(task: Task, network: nn.Module) -> onnx.ModelProto:
    if shape := task.spec.preprocessing.fixed_shape:
        return _folded(
            trace(task.export.module(network), [torch.zeros(1, 3, *shape)], {INPUT: {}}, task.export.output_axes)
        )
    axes = {2: "height", 3: "width"} | ({0: "batch"} if task.export.takes_batches else {})
    example = torch.zeros(2 if task.export.takes_batches else 1, 3, *TRACED_SIZE)
    return trace(task.export.module(network), [example], {INPUT: axes}, task.export.output_axes)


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


def quantised(model: onnx.ModelProto) -> onnx.ModelProto:
    """The blocks' and merges' linear layers in int8. Heads, convolutions and DCPE stay in float."""
    matrices = {each.name for each in model.graph.initializer if len(each.dims) == 2}
    chosen = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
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
