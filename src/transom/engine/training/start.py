"""The network that a run starts from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from transom.models import hub
from transom.models.architectures import build_backbone
from transom.models.folder import CONFIG, WEIGHTS, read_weights
from transom.models.pretrained import pretrained_backbone, stored_backbone
from transom.models.spec import ModelSpec
from transom.models.weights import load_whole
from transom.tasks.task import Task


@dataclass(frozen=True)
class Start:
    """What `--model` and `--from-scratch` mean."""

    name: str  # as it was given: an architecture, a model folder or a run folder
    spec: ModelSpec
    folder: Path | None  # that holds the weights; none for an architecture
    from_scratch: bool

    @property
    def lasting_name(self) -> str:
        """One that means the same from any working folder."""
        return str(Path(self.name).resolve()) if self.folder and not self.name.startswith(hub.PREFIX) else self.name

    def files(self) -> dict[str, Path]:
        names = [CONFIG] if self.from_scratch else [WEIGHTS, CONFIG]
        return {f"the starting model's {name}": self.folder / name for name in names if self.folder}

    def has_head_for(self, task: str, classes: list[str]) -> bool:
        return not self.from_scratch and self.spec.task == task and classes in (self.spec.classes, self.spec.class_ids)

    def head_shape(self) -> dict[str, Any]:
        return Task(self.spec).predictor.head_shape()

    def head_values(self, task: str, classes: list[str]) -> dict[str, Any]:
        """The recipe values that keep its head, where that suits the task and the classes."""
        return self.head_shape() if self.has_head_for(task, classes) else {}

    def why_a_new_head(self, task: Task) -> str | None:
        """`None` where the trained head is kept."""
        if self.spec.task != task.name:
            return f"it is for the task {self.spec.task}"
        if not self.has_head_for(task.name, task.spec.classes):
            return "it has other classes"
        wanted = task.predictor.head_shape()
        return next((f"its {k} is {v}, not {wanted[k]}" for k, v in self.head_shape().items() if v != wanted[k]), None)


def _backbone_options(spec: ModelSpec, chosen: dict[str, Any]) -> dict[str, Any]:
    return chosen | {"num_classes": len(spec.classes), "in_chans": 3, "global_pool": "avg"}


def random_network(task: Task, options: dict[str, Any]) -> nn.Module:
    spec = task.spec
    return task.predictor.build(build_backbone(spec.architecture, **_backbone_options(spec, spec.options | options)))


def pretrained_network(task: Task, options: dict[str, Any], start: Start) -> nn.Module:
    """The network with `start`'s backbone, and with its head where that fits."""
    options = _backbone_options(task.spec, options)
    backbone = stored_backbone(start.folder, **options) if start.folder else pretrained_backbone(start.name, **options)
    if start.why_a_new_head(task):
        backbone.reset_classifier(len(task.spec.classes))
        return task.predictor.build(backbone)
    network = task.predictor.build(backbone)
    if start.folder and network is not backbone:
        own = {name: x for name, x in network.state_dict().items() if name.startswith("backbone.")}
        load_whole(network, read_weights(start.folder) | own, start.folder)
    return network
