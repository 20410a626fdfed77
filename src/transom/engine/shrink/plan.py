"""From what a user asks `shrink` for to a plan."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from transom.console import log
from transom.data.dataset import DataSet, Sample
from transom.data.packed import PackedSamples
from transom.engine.recipe import LENGTHS, Recipe, Running, Training, overlay, settings_from, with_defaults
from transom.engine.runs.fingerprints import Fingerprints
from transom.engine.runs.folder import BEST, LAST, RunFolder
from transom.engine.runs.lifecycle import Plan, check_same_inputs, check_same_settings
from transom.engine.runs.machine import suit_to_machine
from transom.engine.shrink.imitation import Imitation, imitation_for
from transom.engine.shrink.photos import ShrinkData, read_photos
from transom.engine.shrink.views import Views, input_shape, usual_shape
from transom.engine.training.start import Start
from transom.errors import InputError, check_choice
from transom.models.architectures import ARCHITECTURES
from transom.models.card import Story
from transom.models.pretrained import set_flags
from transom.tasks.parts import ClassMapping, Settings
from transom.tasks.parts.mapping import Shared
from transom.tasks.pixels import Shape
from transom.tasks.task import Task

# Over the task's default recipe. All of a cut model has to mend, and it has no weights to spare.
_DISTILLING = {"frozen_stages": 0, "cached_epochs": 0, "layer_decay": 0.95, "weight_decay": 0.01, "start_share": 0}
_PIXELS_SHARE = 0.7  # of those that default training sees, so that the whole shrink is no longer than that
_RATE_KEYS = ("lr", "head_lr_scale", "layer_decay", "frozen_stages", "start_share")
_TRAINING_KEYS = (*LENGTHS, *_RATE_KEYS, "paced", "batch_size", "seed")
_RUNNING_KEYS = ("device", "precision", "probe_precision", "threads", "workers", "device_batch", "checkpoint_minutes")
_FLAGS = ("speedup", "minutes", "seed")


class ShrinkSettings(Settings):
    speedup: float = Field(default=3, gt=1, le=20)
    weights_share: float | None = Field(default=None, gt=0, le=1)  # of the parent's, at most; none follows the speedup
    zoom: float | None = Field(default=None, ge=0.25, le=1)  # of the input's sides; none is the best that is tried
    views: int | None = Field(default=None, ge=12, le=2048)  # that the cut is fitted on; none follows from their size
    flip: float | None = Field(default=None, ge=0, le=1)  # none is as in the parent's run, or 0 if that is unknown
    teacher_weight: PositiveFloat = 1
    map_weight: NonNegativeFloat = 5
    label_weight: NonNegativeFloat = 1

    @property
    def weights_allowed(self) -> float:
        return self.weights_share or max(0.34, 0.85 / self.speedup)


class Member(NamedTuple):
    """The parent, or a student."""

    task: Task
    network: nn.Module

    @torch.no_grad()
    def answers(self, samples: Sequence[Sample]) -> list[Any]:
        predictor, found = self.task.predictor, []
        run, size = predictor.runner(self.network.eval()), predictor.batch_size
        for start in range(0, len(samples), size):
            images = (sample.image(self.task.spec.preprocessing) for sample in samples[start : start + size])
            found += predictor.predict(run, list(map(predictor.prepare, images)))
        return found


@dataclass(frozen=True)
class ShrinkRequest:
    start: Start  # the parent
    data: list[Path]
    to: str | None
    data_flags: dict[str, str]
    values: dict[str, Any]
    asked_at: float  # by `time.monotonic`

    def record(self) -> dict[str, Any]:
        asked = {"to": self.to, "data_flags": self.data_flags, "values": self.values}
        return {"task": "shrink", "model": self.start.lasting_name} | asked


@dataclass(frozen=True, kw_only=True)
class ShrinkPlan(Plan):
    request: ShrinkRequest
    parent: Member
    imitation: Imitation
    settings: ShrinkSettings
    recipe: Recipe
    photos: ShrinkData
    samples: PackedSamples  # the training images. Those with no labels count as guessed
    views: Views
    mapping: ClassMapping
    uses_labels: bool
    validation: Shared | list[Sample]  # the latter where there are no labels
    epoch_steps: int

    def record(self) -> dict[str, Any]:
        recipe = self.recipe.flat() | self.running.model_dump()
        return {"request": self.request.record(), "recipe": recipe, "epoch_steps": self.epoch_steps}

    @property
    def scored(self) -> list[Sample]:
        return self.validation.samples if isinstance(self.validation, Shared) else self.validation

    def story(self) -> Story:
        """For the model card, with each local path cut to its last part."""
        request, names = self.request, [path.absolute().name for path in self.request.data]
        values = {key: value for key, value in request.values.items() if key not in (*_RUNNING_KEYS, "paced")}
        flags = {key: values.pop(key) for key in _FLAGS if key in values} | ({"to": request.to} if request.to else {})
        words = ["transom", "shrink", Path(request.start.name).absolute().name, *names]
        words += ["--out", self.folder.path.absolute().name]
        words += [word for key, value in flags.items() for word in (f"--{key}", str(value))]
        return Story(names, len(self.samples), len(self.scored), shlex.join(words + set_flags(values)))


def _training(task: str, values: dict[str, Any]) -> Training:
    return settings_from(Training, with_defaults(task, overlay(_DISTILLING, values), False), "setting")


def check_request(request: ShrinkRequest, parent: Member) -> None:
    """Refuse what cannot work before the data is read, which may take minutes."""
    spec, values = parent.task.spec, request.values
    for key in values:
        check_choice("setting", key, [*ShrinkSettings.model_fields, *_TRAINING_KEYS, *_RUNNING_KEYS])
    imitation_for(parent.network)
    settings_from(ShrinkSettings, values, "setting")
    _training(spec.task, values)
    if spec.architecture not in ARCHITECTURES and not request.to:
        raise InputError(
            f"only Win, LGViT and swin_tiny can be cut, and this is a {spec.architecture}. Distil it into a smaller "
            "backbone, as with --to mobilenetv3_large_100"
        )


def _check_same_request(folder: RunFolder, before: dict[str, Any], request: ShrinkRequest) -> None:
    def essentials(record: dict[str, Any]) -> dict[str, Any]:
        training = _training(request.start.spec.task, record["values"]).model_dump(include=set(_TRAINING_KEYS))
        own = settings_from(ShrinkSettings, record["values"]).model_dump()
        return {"to": record["to"]} | own | training | record["data_flags"]

    check_same_settings(folder, {"task": before.get("task")}, {"task": "shrink"})
    check_same_settings(folder, essentials(before), essentials(request.record()))


def _task_settings(request: ShrinkRequest, parent: Task, flip: float | None, data: DataSet | None) -> Settings:
    """The parent's, as far as they are known. A mirror may change a class, so only its own run can allow one."""
    objective, folder = parent.parts.objective, request.start.folder
    trained = RunFolder(folder.parent).read_record().get("recipe", {}) if folder and folder.name in (BEST, LAST) else {}
    values = with_defaults(parent.name, {"flip": 0} | trained, False) | parent.predictor.head.model_dump()
    values |= objective.settings_for(parent.spec.preprocessing) | ({} if flip is None else {"flip": flip})
    values |= {"class_weights": None, "class_offsets": None}  # they follow from this data
    settings: Any = settings_from(objective.settings_type, values)
    return objective.resolve(settings, data).settings if data else settings


def _labels_serve(data: DataSet | None, parent: Task) -> bool:
    """A class that the data lacks would be learnt as background."""
    if data is None:
        return False
    classes = parent.spec.classes
    if data.match_classes(classes, parent.spec.class_ids) == list(range(len(classes))):
        return True
    log.info("the data's classes are not the model's, so the labels of its training images are not used")
    return False


def default_samples(task: str, settings: Settings, images: int) -> int:
    """How many the task's default training sees, of so many `images`."""
    return (Recipe(_training(task, {}), settings, {}).sized_for(images, 1, {}).training.epochs or 0) * images


def _new_recipe(request: ShrinkRequest, imitation: Imitation, settings: Any, shape: Shape, images: int) -> Recipe:
    """For so many training `images`, which the parent sees at about this `shape`."""
    chosen, training = request.values, _training(task := request.start.spec.task, request.values)
    if not request.to:
        training = training.model_copy(update={k: v for k, v in imitation.mending.items() if k not in chosen})
    recipe, growth = Recipe(training, settings, {}).sized_for(images, 1, chosen), 1.0
    batch_size, side = recipe.training.batch_size, min(imitation.least_crop, *shape) // 16 * 16
    if side and side > settings.image_size:
        growth = (side / settings.image_size) ** 2
        recipe = replace(recipe, settings=settings.model_copy(update={"image_size": side}))
    if "batch_size" not in chosen:
        recipe = recipe.with_training(batch_size=(batch_size := max(1, round(batch_size / growth))))
    if chosen.keys() & set(LENGTHS):
        return recipe
    steps = math.ceil(_PIXELS_SHARE * default_samples(task, settings, images) / growth / batch_size)
    return recipe.with_training(epochs=None, steps=steps)


def plan_shrink(request: ShrinkRequest, parent: Member, folder: RunFolder, device: torch.device) -> ShrinkPlan:
    """Read the data, and plan a new run or take up the one in `folder`. Any other run there is refused."""
    stored, task, settings = folder.read_record(), parent.task, settings_from(ShrinkSettings, request.values)
    if stored:
        _check_same_request(folder, stored["request"], request)
    training = _training(task.name, request.values)
    photos = read_photos(request.data, task.spec, request.data_flags, training.seed)
    data, splits = photos.labelled, {"train": photos.training, "val": photos.validation}
    inputs = Fingerprints.of(photos.root, splits, request.start.files(), stored.get("inputs"))
    lost = check_same_inputs(folder, stored, inputs)

    uses_labels = settings.label_weight > 0 and _labels_serve(data, task)
    imitation, usual = imitation_for(parent.network), usual_shape(photos.training)
    if stored:
        own = settings_from(task.parts.objective.settings_type, stored["recipe"])
        recipe = Recipe(settings_from(Training, stored["recipe"]), own, {})
    else:
        own = _task_settings(request, task, settings.flip, data if uses_labels else None)
        recipe = _new_recipe(request, imitation, own, input_shape(task.predictor, usual), len(photos.training))
    running = suit_to_machine(settings_from(Running, request.values), device, stored.get("machine", {}))
    batch_size = recipe.training.batch_size
    return ShrinkPlan(
        folder=folder,
        stored=stored,
        inputs=inputs,
        lost=lost,
        running=running.model_copy(update={"device_batch": running.device_batch or min(batch_size, 16)}),
        request=request,
        parent=Member(task, parent.network.to(device).requires_grad_(False)),
        imitation=imitation,
        settings=settings,
        recipe=recipe,
        photos=photos,
        samples=PackedSamples(photos.training),
        views=Views(task.predictor, usual, recipe.settings.flip),
        mapping=ClassMapping.of(data, "train", task.spec) if data and uses_labels else ClassMapping([], {}, False),
        uses_labels=uses_labels,
        validation=Shared.of(data, "val", [task.spec]) if data else photos.validation,
        epoch_steps=stored.get("epoch_steps") or math.ceil(len(photos.training) / batch_size),
    )
