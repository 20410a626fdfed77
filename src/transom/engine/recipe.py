"""Recipes: flat YAML files whose keys belong to the engine, to the task or to the model."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from transom.errors import FileError, InputError, check_choice, explain_invalid, unknown
from transom.models.architectures import check_options, default_options
from transom.tasks.base import Settings, Task

RECIPES = Path(__file__).parent / "recipes"
_SET_BY_THE_TASK = ("num_classes", "in_chans", "global_pool")
_STEPS_BEFORE_GROWING, _MOST_DOUBLINGS = 400, 4


class Training(Settings):
    """What decides the weights, whatever the task."""

    epochs: PositiveInt | None
    steps: PositiveInt | None  # takes the place of epochs
    samples: PositiveInt  # with neither: whole epochs that show about this many images,
    epoch_range: tuple[PositiveInt, PositiveInt]  # but no fewer or more than these
    batch_size: PositiveInt  # over all devices
    grow_batch: bool  # on large data, double the batch up to four times, and raise the rate by its square root
    lr: PositiveFloat
    head_lr_scale: PositiveFloat
    layer_decay: float = Field(gt=0, le=1)
    weight_decay: NonNegativeFloat
    schedule: Literal["cosine", "linear", "step"]
    min_lr: NonNegativeFloat
    milestones: list[PositiveInt]  # the epochs after which `step` divides the rate by 10
    warmup_epochs: NonNegativeFloat  # the longest of the three warm-ups counts, up to half of the run
    warmup_steps: NonNegativeInt
    warmup_share: float = Field(ge=0, le=0.5)
    warmup_lr: NonNegativeFloat
    clip: PositiveFloat | None
    ema: float | None = Field(gt=0, lt=1)
    evaluations: PositiveInt  # evenly spread, and at most one an epoch
    seed: NonNegativeInt = 0


class Running(Settings):
    """How a run uses its machine. These may change when it is resumed."""

    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    threads: PositiveInt | None = None
    workers: NonNegativeInt | None = None
    device_batch: PositiveInt = 32  # a device takes this many images at a time, and accumulates the rest
    grad_checkpointing: bool = False
    compile: bool = False
    checkpoint_minutes: NonNegativeFloat = 2
    tensorboard: bool = False


@dataclass
class Recipe:
    training: Training
    running: Running
    settings: Settings  # the task's
    options: dict[str, Any]  # the model's

    def flat(self) -> dict[str, Any]:
        groups = (self.training, self.settings, self.running)
        return {key: value for group in groups for key, value in group.model_dump(mode="json").items()} | self.options

    def resolve(self, images: int, ranks: int, chosen: set[str]) -> None:
        """Fix the batch and the length for `images` training images. Fields in `chosen` are the user's, and stay."""
        training = self.training
        if training.grow_batch and "batch_size" not in chosen:
            epoch = images / training.batch_size
            growth = 2 ** min(_MOST_DOUBLINGS, max(0, math.ceil(math.log2(epoch / _STEPS_BEFORE_GROWING))))
            training.batch_size = max(training.batch_size * growth, ranks)
            training.lr *= 1 if "lr" in chosen else growth**0.5
        if training.batch_size < ranks:
            raise InputError(f"--batch-size is the total over all {ranks} processes, so it must be at least {ranks}")
        training.batch_size, training.grow_batch = max(ranks, min(training.batch_size, images)), False
        if training.steps is None and training.epochs is None:
            fewest, most = training.epoch_range
            training.epochs = min(most, max(fewest, round(training.samples / images)))


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def read_recipe(name_or_file: str | Path) -> dict[str, Any]:
    path = RECIPES / f"{name_or_file}.yaml" if str(name_or_file) in recipe_names() else Path(name_or_file)
    if not path.is_file():
        raise unknown("recipe (no such name or file)", str(name_or_file), recipe_names())
    try:
        values = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise FileError(path, f"not valid YAML ({' '.join(str(error).split())})") from None
    if not isinstance(values, dict):
        raise FileError(path, "a recipe is lines of `key: value`")
    return values


def overlay(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, and a length in epochs displaces an earlier one in steps."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= ({"steps": None} if layer.get("epochs") else {}) | layer
    return merged


def with_defaults(task: type[Task], values: dict[str, Any], from_scratch: bool) -> dict[str, Any]:
    merged = overlay(read_recipe(task.name), read_recipe("scratch") if from_scratch else {}, values)
    return {key: value for key, value in merged.items() if key != "task"}


def build_recipe(task: type[Task], architecture: str, values: dict[str, Any]) -> Recipe:
    """Check `values`, and share them out among their owners."""
    options = [key for key in default_options(architecture) if key not in _SET_BY_THE_TASK]
    groups = (Training, Running, task.settings_type)
    for key in values:
        check_choice("recipe key", key, [*(name for group in groups for name in group.model_fields), *options])
    try:
        parts: list[Any] = [group(**{k: v for k, v in values.items() if k in group.model_fields}) for group in groups]
    except ValidationError as error:
        raise explain_invalid("recipe key", error) from None
    chosen = {key: values[key] for key in options if values.get(key) is not None}
    return Recipe(parts[0], parts[1], parts[2], check_options(architecture, chosen))
