"""Recipes: flat YAML files whose keys belong to the engine, to the task or to the model."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, ValidationError

from transom.errors import FileError, check_choice, explain_invalid, unknown
from transom.files import parse_settings
from transom.models.architectures import check_options, default_options
from transom.registry import TASKS
from transom.tasks.parts import Settings
from transom.tasks.task import parts_of

S = TypeVar("S", bound=BaseModel)
LENGTHS = ("epochs", "steps", "minutes")
RECIPES = Path(__file__).parent / "recipes"
_SET_BY_THE_TASK = ("num_classes", "in_chans", "global_pool", "dynamic_img_size", "dynamic_img_pad", "strict_img_size")
_STEPS_BEFORE_GROWING, _MOST_DOUBLINGS = 400, 4


Epochs = Annotated[int, Field(ge=1, le=100_000)]
Steps = Annotated[int, Field(ge=0, le=100_000_000)]
BatchSize = Annotated[int, Field(ge=1, le=65_536)]


Totals = list[tuple[NonNegativeInt, NonNegativeInt]]  # from each first number on, a schedule headed for the second


class Paced(Settings):
    """What the clock decided in a run with `minutes`. With it, the recipe repeats that run on any machine."""

    views: NonNegativeInt = 0  # that the head was fitted on
    updates: Totals = Field(default=[(0, 0)], min_length=1)  # of that fit
    steps: Totals = Field(default=[(0, 0)], min_length=1)  # of fine-tuning
    scored_images: int = Field(default=1, ge=1)
    quick_scoring: bool = False  # in `probe_precision`, and not in fp32


class Training(Settings):
    """What decides the weights, whatever the task."""

    model_config = ConfigDict(frozen=True)

    epochs: Epochs | None = None
    steps: Steps | None = None  # takes the place of epochs
    minutes: float | None = Field(default=None, gt=0, le=100_000)  # with neither: as many steps as fit in this time
    paced: Paced | None = None
    samples: int = Field(ge=1, le=10**10)  # with none of them: whole epochs that show about this many images,
    epoch_range: tuple[Epochs, Epochs]  # but no fewer or more than these
    batch_size: BatchSize  # over all devices
    grow_batch: bool = True  # on large data, double the batch up to four times, and raise the rate by its root
    lr: PositiveFloat
    head_lr_scale: PositiveFloat
    head_optimizer: Literal["adamw", "muon"] = "adamw"  # of a dense head's hidden convolutions
    layer_decay: float = Field(gt=0, le=1)
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["cosine", "linear", "step"] = "cosine"
    min_lr: NonNegativeFloat = 0
    milestones: list[Epochs] = Field(default=[], max_length=100)  # epochs after which `step` divides the rate by 10
    warmup_epochs: NonNegativeFloat = 0  # the longest of the three warm-ups counts, up to half of the run
    warmup_steps: NonNegativeInt = 0
    warmup_share: float = Field(ge=0, le=0.5)
    warmup_lr: NonNegativeFloat = 0
    clip: PositiveFloat | None = 5
    ema: float | None = Field(default=None, gt=0, lt=1)
    start_share: float = Field(default=0, ge=0, lt=1)  # the last weights are also scored with this much of step 0's
    frozen_stages: int = Field(default=0, ge=0, le=4)  # with the stem
    frozen_statistics: bool = True  # a backbone's BatchNorm keeps them: batches here are too small to renew them
    cached_epochs: int | None = Field(default=None, ge=0, le=100_000)  # of frozen features; none is as many as pay
    probe_images: NonNegativeInt = 512  # the head is first fitted on at most this many views, with the backbone frozen
    probe_steps: Steps | None = None  # of that fit, where it takes any; none follows from the views
    probe_lr_scale: PositiveFloat = 20  # its multiple of `lr`
    graft_steps: int = Field(default=80, ge=0, le=1_000_000)  # where no weights ship for the model and its options
    evaluations: int = Field(ge=1, le=10_000)  # after step 0; evenly spread, and at most one an epoch
    evaluation_share: float | None = Field(default=None, gt=0, le=1)  # fewer, if they cost more of training's work
    seed: int = Field(default=0, ge=0, lt=2**63)

    @property
    def blends(self) -> bool:
        return self.start_share > 0

    @property
    def is_timed(self) -> bool:
        """Whether the clock has yet to decide its length."""
        return self.minutes is not None and self.steps is None and self.epochs is None


class Running(Settings):
    """How a run uses its machine. These may change when it is resumed."""

    model_config = ConfigDict(frozen=True)

    device: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    probe_precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"  # of the frozen backbone
    threads: int | None = Field(default=None, ge=1, le=1024)
    workers: int | None = Field(default=None, ge=0, le=256)
    device_batch: BatchSize | None = None  # a device takes this many images at a time; none is as many as fit
    grad_checkpointing: bool = False
    compile: bool = False
    checkpoint_minutes: NonNegativeFloat = 2
    tensorboard: bool = False


@dataclass(frozen=True)
class Recipe:
    """All that decides the weights."""

    training: Training
    settings: Any  # the task's
    options: dict[str, Any]  # the model's

    def flat(self) -> dict[str, Any]:
        return self.training.model_dump(mode="json") | self.settings.model_dump(mode="json") | self.options

    def with_training(self, **changes: Any) -> "Recipe":
        return replace(self, training=self.training.model_copy(update=changes))

    def sized_for(self, images: int, ranks: int, chosen: Collection[str]) -> "Recipe":
        """With the batch and the length for `images` training images. Keys in `chosen` are the user's, and stay."""
        training = self.training
        batch_size, lr, epochs = training.batch_size, training.lr, training.epochs
        if training.grow_batch and "batch_size" not in chosen:
            doublings = math.ceil(math.log2(images / batch_size / _STEPS_BEFORE_GROWING))
            growth = 2 ** min(_MOST_DOUBLINGS, max(0, doublings))
            batch_size = max(batch_size * growth, ranks)
            lr *= 1 if "lr" in chosen else growth**0.5
        batch_size = min(batch_size, max(ranks, images))
        if training.steps is None and not (epochs or training.minutes):
            epochs = usual_epochs(training, images)
        return self.with_training(batch_size=batch_size, grow_batch=False, lr=lr, epochs=epochs)


def usual_epochs(training: Training, images: int) -> int:
    fewest, most = training.epoch_range
    return min(most, max(fewest, round(training.samples / images)))


def read_recipe(name_or_file: str | Path) -> dict[str, Any]:
    """A task's name gives its default recipe."""
    named, name = {path.stem: path for path in RECIPES.glob("*.yaml")}, str(name_or_file)
    path = parts_of(name).recipe if name in TASKS else named.get(name, Path(name))
    if not path.is_file():
        raise unknown("recipe (no such name or file)", name, [*TASKS, *named])
    try:
        values = parse_settings(path.read_bytes())
    except ValueError as error:
        raise FileError(path, f"not valid YAML ({error})") from None
    if not isinstance(values, dict):
        raise FileError(path, "a recipe is lines of `key: value`")
    return values


def overlay(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, and a length in one unit displaces an earlier one in another."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged |= (
            dict.fromkeys((*LENGTHS, "paced") if any(layer.get(key) is not None for key in LENGTHS) else ()) | layer
        )
    return merged


def with_defaults(task: str, values: dict[str, Any], from_scratch: bool) -> dict[str, Any]:
    merged = overlay(read_recipe(task), read_recipe("scratch") if from_scratch else {}, values)
    return {key: value for key, value in merged.items() if key != "task"}


def settings_from(group: type[S], values: Mapping[str, Any], kind: str = "recipe key") -> S:
    """Those of `values` that belong to `group`, checked."""
    try:
        return group(**{key: value for key, value in values.items() if key in group.model_fields})
    except ValidationError as error:
        raise explain_invalid(kind, error) from None


def option_names(architecture: str) -> list[str]:
    return [key for key in default_options(architecture) if key not in _SET_BY_THE_TASK]


def build_recipe(task: str, architecture: str, values: Mapping[str, Any]) -> Recipe:
    """Check `values`, and share them out among their owners. Those of `Running` are left out."""
    options, own = option_names(architecture), parts_of(task).objective.settings_type
    known = [*Training.model_fields, *Running.model_fields, *own.model_fields, *options, "shortcut"]
    for key in values:
        check_choice("recipe key", key, known)
    chosen = check_options(architecture, {key: values[key] for key in options if values.get(key) is not None})
    return Recipe(settings_from(Training, values), settings_from(own, values), chosen)
