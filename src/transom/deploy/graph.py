"""One ONNX graph for every image size, in float or int8."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn
from torch.fx.experimental import _config as shape_config

from transom.deploy.runtime import CONFIG_KEY, INPUT, PRECISION_KEY
from transom.models.folder import config_of
from transom.tasks.base import Task

TRACED_SIZE = (283, 315)  # several windows at every stage, and no two sizes that agree by chance
_OPSET = 20


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser log their inner workings as warnings."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def _trace(module: nn.Module, batches: bool) -> torch.export.ExportedProgram:
    """`torch.export` with free height and width, and a free batch if `batches`."""
    free = torch.export.Dim.DYNAMIC
    example = torch.zeros(2 if batches else 1, 3, *TRACED_SIZE)
    # As in the backbone, so in the heads: no size may be assumed to be more than 1.
    with shape_config.patch(backed_size_oblivious=True), torch.no_grad():  # type: ignore[attr-defined]
        shapes = ({0: free if batches else None, 2: free, 3: free},)
        return torch.export.export(module.eval(), (example,), dynamic_shapes=shapes)


def _describe(model: onnx.ModelProto, task: Task, precision: str) -> None:
    config = config_of(task.spec.model_copy(update={"held_out": []}))
    metadata = {CONFIG_KEY: json.dumps(config), PRECISION_KEY: precision, "task": task.name}
    onnx.helper.set_model_props(
        model, metadata | {key: json.dumps(config[key]) for key in ("label_names", "preprocessing")}
    )


def write_float(task: Task, network: nn.Module, path: Path) -> None:
    with _quiet():
        program = _trace(task.exported(network), batches=task.batches_in_export)
        exported = torch.onnx.export(
            program, input_names=[INPUT], output_names=list(task.output_axes), opset_version=_OPSET, verbose=False
        )
    assert exported is not None
    model = exported.model_proto
    del model.graph.value_info[:], model.graph.metadata_props[:]
    for part in (*model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    axes = {INPUT: {2: "height", 3: "width"} | ({0: "batch"} if task.batches_in_export else {})} | task.output_axes
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in axes[value.name].items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    _describe(model, task, "fp32")
    onnx.save(model, path)


def write_int8(task: Task, source: Path, path: Path) -> None:
    """Quantise the blocks' and merges' linear layers. Heads, convolutions and DCPE stay in float."""
    model = onnx.load(source)
    matrices = {each.name for each in model.graph.initializer if len(each.dims) == 2}
    chosen = [node.name for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
    with _quiet():
        # 7-bit weights: without VNNI, sums of full 8-bit products saturate.
        quantize_dynamic(
            model,
            path,
            ["MatMul"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
            nodes_to_quantize=chosen,
        )
    model = onnx.load(path)
    _describe(model, task, "int8")
    onnx.save(model, path)
