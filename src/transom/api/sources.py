"""What MODEL means: a name, a model folder, a run folder, a model on the hub or an ONNX file."""

from pathlib import Path
from typing import Any

from torch import nn

from transom.engine.runs.folder import model_folder
from transom.errors import FileError, InputError, unknown
from transom.models import folder, hub
from transom.models.architectures import ARCHITECTURES, build_backbone
from transom.models.pretrained import named_spec, pretrained_backbone
from transom.models.spec import ModelSpec
from transom.models.timm_models import is_timm
from transom.models.weights import Undrawn, load_whole
from transom.tasks.task import Task


def is_onnx(model: str | Path) -> bool:
    return Path(model).suffix.lower() == ".onnx"


def find_folder(model: str | Path) -> Path | None:
    """The model folder meant, or `None` for a name. Only our own names win over a folder that is called the same."""
    if isinstance(model, str) and model in ARCHITECTURES:
        return None
    on_hub = isinstance(model, str) and model.startswith(hub.PREFIX)
    path = hub.download(str(model)) if on_hub else Path(model)
    if path.is_dir():
        return model_folder(path)
    if is_onnx(path):
        raise FileError(path, "this needs the PyTorch model; give the name or folder that the file was exported from")
    if path.exists():
        raise FileError(path, "is a file; give the model folder or the run folder")
    if isinstance(model, str) and is_timm(model):
        return None
    error = unknown("model (no such name or folder)", str(model), ARCHITECTURES)
    raise InputError(f"{error}, or any of timm's models, such as resnet50.a1_in1k")


def spec_for(model: str | Path) -> ModelSpec:
    path = find_folder(model)
    return folder.read_spec(path) if path else named_spec(str(model))


def blank_network(spec: ModelSpec, **options: Any) -> tuple[Task, nn.Module]:
    """The task, and its network with random weights."""
    task = Task(spec)
    backbone = build_backbone(spec.architecture, **{"num_classes": len(spec.classes), **spec.options, **options})
    return task, task.predictor.build(backbone)


def open_network(model: str | Path) -> tuple[Task, nn.Module]:
    """The task, and its trained network in evaluation mode on the CPU."""
    spec, path = spec_for(model), find_folder(model)
    if spec.options.get("in_chans", 3) != 3 or not spec.classes:
        raise FileError(model, "only models with RGB input and a head work on images; open it with create_model")
    if path is None:
        return Task(spec), pretrained_backbone(spec.architecture).eval()
    with Undrawn():
        task, network = blank_network(spec)
    load_whole(network, folder.read_weights(path), path / folder.WEIGHTS)
    return task, network.eval()
