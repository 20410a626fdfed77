"""The network that a run starts from."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from transom.data.dataset import same_name
from transom.errors import InputError
from transom.models import hub
from transom.models.architectures import ARCHITECTURES, build_backbone, default_options
from transom.models.folder import CONFIG, WEIGHTS, read_weights
from transom.models.pretrained import pretrained_backbone, stored_backbone
from transom.models.spec import ModelSpec, Preprocessing
from transom.models.weights import load_whole
from transom.tasks.task import Task, parts_of

_LARGEST_OWN_SIZE = 320  # a backbone that was trained on larger images still gets the recipe's size
_FOLLOW_THE_DATA = ("detections", "proposals", "rare_class")  # unless the earlier model has none
_DEFAULT_MODELS = ("lgvit_tiny", "win_tiny")


def default_model(values: dict[str, Any], begun_with: str | None) -> str:
    """LGViT, unless the recipe's `values` hold options of Win's, or the run to be resumed was `begun_with` Win."""
    if begun_with in _DEFAULT_MODELS:
        return begun_with
    known = {name: default_options(name).keys() & values.keys() for name in _DEFAULT_MODELS}
    options = {key: values[key] for keys in known.values() for key in keys if values[key] is not None}
    for name in _DEFAULT_MODELS:
        with suppress(InputError), torch.device("meta"):
            build_backbone(name, **options)
            return name
    return max(known, key=lambda name: len(known[name]))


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

    def has_classes(self, classes: list[str]) -> bool:
        return classes in (self.spec.classes, self.spec.class_ids)

    def is_earlier_round(self, task: str) -> bool:
        """Whether it is a model of `task` that a user trained, and not ImageNet's."""
        is_trained = self.folder and self.spec.classes and not self.spec.class_ids
        return bool(is_trained and not self.from_scratch and self.spec.task == task)

    def kept_values(self, task: str) -> dict[str, Any]:
        """The recipe values that keep its head, and its way to size images."""
        objective, preprocessing = parts_of(task).objective, self.spec.preprocessing
        if self.is_earlier_round(task):
            stored = Task(self.spec).predictor.head.model_dump()
            head = {key: value for key, value in stored.items() if key not in _FOLLOW_THE_DATA or value is None}
            shortcut = {"shortcut": self.spec.options.get("shortcut", False)}
            return head | objective.settings_for(preprocessing) | shortcut
        if self.spec.architecture in ARCHITECTURES or self.spec.task != "classify":
            return {}
        with torch.device("meta"):
            is_free = build_backbone(self.spec.architecture).takes_any_size
        size = preprocessing.size or 0
        return objective.settings_for_backbone(size) if size <= _LARGEST_OWN_SIZE or not is_free else {}

    def kept_preprocessing(self, task: str, wanted: Preprocessing) -> Preprocessing:
        """`wanted`, with the pixel values that these weights know, and the sizes of frame that they know."""
        own, usual = self.spec.preprocessing, Preprocessing()
        kept = own.model_dump(include={"mean", "std"})
        if self.from_scratch:
            return wanted.model_copy(update=kept)
        if (own.black_level, own.white_level) != (usual.black_level, usual.white_level):
            kept |= own.model_dump(include={"black_level", "white_level"})
        if self.spec.architecture not in ARCHITECTURES and wanted.interpolation == usual.interpolation:
            kept["interpolation"] = own.interpolation
        before, now = own.trained_sizes, wanted.trained_sizes
        if self.is_earlier_round(task) and before and now and before.aspect and before.aspect == now.aspect:
            kept["trained_sizes"] = before
        return wanted.model_copy(update=kept)

    def why_a_new_head(self, task: Task) -> str | None:
        """`None` where the trained head is kept, for the classes that it has."""
        if self.spec.task != task.name:
            return f"it is for the task {self.spec.task}"
        if self.from_scratch or not (self.is_earlier_round(task.name) or self.has_classes(task.spec.classes)):
            return "it has other classes"
        own, wanted = Task(self.spec).predictor.head_shape(), task.predictor.head_shape()
        return next((f"its {key} is {own[key]}, not {wanted[key]}" for key in own if own[key] != wanted[key]), None)


def _backbone_options(spec: ModelSpec, chosen: dict[str, Any]) -> dict[str, Any]:
    return chosen | {"num_classes": len(spec.classes), "in_chans": 3, "global_pool": "avg"}


def random_network(task: Task, options: dict[str, Any]) -> nn.Module:
    spec = task.spec
    return task.predictor.build(build_backbone(spec.architecture, **_backbone_options(spec, spec.options | options)))


def _class_rows(task: Task, network: nn.Module) -> dict[str, Tensor]:
    """For each tensor with rows for the classes, those rows (classes, n)."""
    layers = task.predictor.class_rows(network)
    by_tensor = {parameter: rows for layer, rows in layers.items() for parameter in layer.parameters()}
    return {name: by_tensor[x] for name, x in network.state_dict(keep_vars=True).items() if x in by_tensor}


def _matched_rows(task: Task, network: nn.Module, start: Start, stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors with rows for the classes. A class takes the stored rows of its name, or else neutral ones."""
    earlier = Task(start.spec)
    with torch.device("meta"):
        before = random_network(earlier, {})
    old_rows, own, matched = _class_rows(earlier, before), network.state_dict(), {}
    known = {same_name(name): index for index, name in enumerate(start.spec.classes)}
    for name, rows in _class_rows(task, network).items():
        old, new = stored[name], own[name].clone()
        shared = int(rows.min())  # rows before the first class's, such as the background's
        new[:shared] = old[:shared]
        new[rows] = old[old_rows[name]].mean(0) if old.ndim == 1 else 0
        for index, label in enumerate(map(same_name, task.spec.classes)):
            if label in known:
                new[rows[index]] = old[old_rows[name][known[label]]]
        matched[name] = new
    return matched


def pretrained_network(task: Task, options: dict[str, Any], start: Start) -> nn.Module:
    """The network with `start`'s backbone, and with as much of its head as fits."""
    options = _backbone_options(task.spec, options)
    backbone = stored_backbone(start.folder, **options) if start.folder else pretrained_backbone(start.name, **options)
    if start.why_a_new_head(task):
        backbone.reset_classifier(len(task.spec.classes))
        return task.predictor.build(backbone)
    network = task.predictor.build(backbone)
    if start.folder:
        stored = read_weights(start.folder)
        # The backbone is loaded already, and its options may have resized some tensors.
        own = {
            name: x for name, x in network.state_dict().items() if network is backbone or name.startswith("backbone.")
        }
        rows = {} if start.has_classes(task.spec.classes) else _matched_rows(task, network, start, stored)
        load_whole(network, stored | own | rows, start.folder)
    return network
