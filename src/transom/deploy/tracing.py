"""From a PyTorch module to an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import onnx
import torch
from torch import Tensor, nn
from torch.fx.experimental import _config as shape_config

Axes = Mapping[str, Mapping[int, str]]  # a tensor's name -> the names of its free axes
_OPSET = 20


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter and the quantiser log their inner workings as warnings."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def trace(module: nn.Module, examples: Sequence[Tensor], inputs: Axes, outputs: Axes) -> onnx.ModelProto:
    """The graph of `module`, with one entry of `inputs` for each of `examples`."""
    shapes = torch.export.ShapesCollection()
    for example, axes in zip(examples, inputs.values(), strict=True):
        shapes[example] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
    # As in the backbone, so around it: no size may be assumed to be more than 1.
    with quiet(), shape_config.patch(backed_size_oblivious=True), torch.no_grad():  # type: ignore[attr-defined]
        program = torch.export.export(module.eval(), tuple(examples), dynamic_shapes=shapes)
    with quiet():
        exported = torch.onnx.export(
            program, input_names=list(inputs), output_names=list(outputs), opset_version=_OPSET, verbose=False
        )
    assert exported is not None
    model = exported.model_proto
    del model.graph.value_info[:], model.graph.metadata_props[:]
    for part in (*model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    for value in (*model.graph.input, *model.graph.output):
        for axis, name in {**inputs, **outputs}[value.name].items():
            if not (dimension := value.type.tensor_type.shape.dim[axis]).HasField("dim_value"):
                dimension.dim_param = name
    return model
