"""From what a user asks `train` for to a plan."""

import math
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from transom.data.dataset import DataSet, Sample
from transom.data.packed import PackedSamples
from transom.data.sampler import Sampler
from transom.engine.recipe import Recipe, Running, build_recipe, settings_from, with_defaults
from transom.engine.runs.fingerprints import Fingerprints
from transom.engine.runs.folder import RunFolder
from transom.engine.runs.lifecycle import Plan, check_same_inputs, check_same_outline, check_same_settings
from transom.engine.runs.loader import MicroBatches
from transom.engine.runs.machine import hardware_name, suit_to_machine
from transom.engine.runs.ranks import Ranks
from transom.engine.runs.upgrade import outline_of_labels
from transom.engine.training.memory import device_memory, fitting_batch
from transom.engine.training.pacing import with_schedule
from transom.engine.training.request import Request, read_request, remembered
from transom.engine.training.start import Start
from transom.errors import InputError, require_extra
from transom.models import hub
from transom.models.architectures import ARCHITECTURES, build_backbone
from transom.models.card import Story
from transom.models.pretrained import set_flags
from transom.models.spec import ModelSpec
from transom.models.timm_models import is_timm
from transom.registry import TASKS
from transom.tasks.parts import ClassMapping, Objective
from transom.tasks.task import Task, parts_of

_FLAGS = ("task", "model", "epochs", "minutes", "batch_size", "image_size", "lr", "seed")
_LEAST_PROBED = 12
_SIZES = {"image_size", "short_side", "long_side", "scale", "anchor_size"}


@dataclass(frozen=True, kw_only=True)
class TrainingPlan(Plan):
    request: Request
    recipe: Recipe
    task: Task
    samples: PackedSamples
    groups: Tensor  # samples of one group are batched together
    validation: list[Sample]
    objective: Objective
    example_shape: tuple[int, int]
    epoch_steps: int

    def record(self) -> dict[str, Any]:
        return {
            "request": self.request.record(),
            "recipe": self.recipe.flat() | self.running.model_dump(),
            "spec": self.task.spec.model_dump(mode="json"),
            "epoch_steps": self.epoch_steps,
        }

    @property
    def keeps_head(self) -> bool:
        """Whether the starting model answers for these classes as it is."""
        start = self.request.start
        return start.has_classes(self.task.spec.classes) and not start.why_a_new_head(self.task)

    def subject(self) -> dict[str, Any]:
        """The recipe keys that say what is trained, and on which parts of the data."""
        record = self.request.record()
        asked = {key: record[key] for key in ("task", "model", "from_scratch")} | self.request.data_flags
        return asked | ({"bands": self.request.bands} if self.request.bands else {})

    def story(self) -> Story:
        """For the model card, with each local path cut to its last part."""
        start, asked = self.request.start, self.subject() | self.request.values
        if not start.from_scratch:
            del asked["from_scratch"]
        shown = {key: Path(x).name if isinstance(x, str | Path) else x for key, x in asked.items() if x is not None}
        if start.name.startswith(hub.PREFIX):
            shown["model"] = start.name
        flags = [word for key in _FLAGS if key in shown for word in (f"--{key.replace('_', '-')}", str(shown.pop(key)))]
        command = ["transom", "train", *self.request.data_names, "--out", self.folder.path.absolute().name, *flags]
        shown.pop("paced", None)
        return Story(
            self.request.data_names, len(self.samples), len(self.validation), shlex.join(command + set_flags(shown))
        )

    def micro_batches(self, ranks: Ranks, running: Running) -> MicroBatches:
        training = self.recipe.training
        return MicroBatches(
            self.objective.example,
            self.objective.collate,
            self.samples,
            Sampler(self.groups, training.batch_size, training.seed, self.epoch_steps),
            running.device_batch or training.batch_size,
            ranks.index,
            ranks.count,
            distinct_epochs=(training.cached_epochs or 0) if training.frozen_stages else 0,
        )


def _asked_recipe(task: str, start: Start, values: dict[str, Any]) -> Recipe:
    return build_recipe(task, start.spec.architecture, with_defaults(task, values, start.from_scratch))


def _over_kept(kept: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    """Sizes go together, so one that the user chooses displaces all of the starting model's."""
    if any(kept.get(key) != chosen[key] for key in _SIZES & chosen.keys()):
        kept = {key: value for key, value in kept.items() if key not in _SIZES}
    return kept | chosen


def _must_tune(request: Request) -> bool:
    start, values = request.start, request.values
    if start.from_scratch or values.get("epochs") or values.get("steps") or values.get("probe_images") == 0:
        return True
    if not is_timm(start.spec.architecture):
        return False
    with torch.device("meta"):
        backbone = build_backbone(start.spec.architecture)
    return not (backbone.widths and isinstance(backbone.get_classifier(), nn.Linear))


def _final_options(start: ModelSpec, recipe: Recipe) -> dict[str, Any]:
    with torch.device("meta"):
        return build_backbone(start.architecture, **start.options | recipe.options).options


def check_request(request: Request) -> None:
    """Refuse a bad value before the data is read, which may take minutes. Until then, the keys hint at the task."""

    def own_keys(task: str) -> int:
        return len(request.values.keys() & parts_of(task).objective.settings_type.model_fields)

    errors = []
    for task in sorted([request.task] if request.task else TASKS, key=own_keys, reverse=True):
        try:
            _final_options(request.start.spec, _asked_recipe(task, request.start, request.values))
            return
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _check_same_request(folder: RunFolder, stored: dict[str, Any], request: Request, task: str) -> None:
    before, now = stored["request"], request.record()
    keys = ["task", "model", "from_scratch", "bands"]
    if request.start.folder and before["model"] not in ARCHITECTURES and not is_timm(before["model"]):
        keys.remove("model")  # a folder is known by its content, wherever it now lies
    check_same_settings(folder, *({key: each.get(key) for key in keys} for each in (before, now)))
    try:
        recipes = [_asked_recipe(task, request.start, each["values"]).flat() for each in (before, now)]
    except InputError:  # its options are another architecture's
        raise folder.holds_another(f"model {before['model']}") from None
    check_same_settings(folder, *recipes)


def _resolve(request: Request, task: str, data: DataSet, recipe: Recipe) -> tuple[Recipe, ModelSpec]:
    """Fill in all that the recipe leaves to the data."""
    parts, start = parts_of(task), request.start.spec
    resolved = parts.objective.resolve(recipe.settings, data)
    spec = ModelSpec(
        architecture=start.architecture,
        options=_final_options(start, recipe),
        task=task,
        classes=data.classes,
        head=resolved.settings.model_dump(include=set(parts.predictor.head_type.model_fields)),
        preprocessing=request.start.kept_preprocessing(
            task, resolved.preprocessing.model_copy(update=data.pixel_settings())
        ),
        calibration=resolved.calibration,
        **remembered(request, data),
    )
    return replace(recipe, settings=resolved.settings), spec


def _suit_running(
    asked: Running, task: Task, recipe: Recipe, shape: tuple[int, int], ranks: Ranks, before: dict[str, Any]
) -> Running:
    if recipe.training.batch_size < ranks.count:
        raise InputError(f"--batch-size is the total over all {ranks.count} processes, so it must be at least that")
    if asked.tensorboard:
        require_extra("tensorboard", "tensorboard")
    running = suit_to_machine(asked, ranks.device, before)
    if running.device_batch:
        return running
    if before.get("device") == hardware_name(ranks.device):
        return running.model_copy(update={"device_batch": before["device_batch"]})
    share = math.ceil(recipe.training.batch_size / ranks.count)
    fitting = fitting_batch(task, recipe, running, shape, share, device_memory(ranks.device))
    return running.model_copy(update={"device_batch": fitting})


def plan_training(request: Request, folder: RunFolder, ranks: Ranks) -> TrainingPlan:
    """Read the data, and plan a new run or take up the one in `folder`. Any other run there is refused."""
    stored, start = folder.read_record(), request.start
    spec = ModelSpec(**stored["spec"]) if "spec" in stored else None
    request, data = read_request(request, stored.get("request", {}), spec)
    name = str(request.task)
    samples, validation = data.splits["train"], data.splits["val"]

    kept = start.kept_values(name) | (parts_of(name).objective.settings_for_tuning() if _must_tune(request) else {})
    values = with_defaults(name, _over_kept(kept, request.values), start.from_scratch)
    if stored:
        _check_same_request(folder, stored, request, name)
        check_same_outline(folder, stored, lambda: outline_of_labels(data.classes, samples + validation))
        recipe = build_recipe(name, start.spec.architecture, stored["recipe"])
    else:
        recipe = build_recipe(name, start.spec.architecture, values)
        recipe = recipe.sized_for(len(samples), ranks.count, request.values)
    starts = start.files() | parts_of(name).objective.start_files(recipe.settings)
    inputs = Fingerprints.of(data.root, {"train": samples, "val": validation}, starts, stored.get("inputs"))
    lost = check_same_inputs(folder, stored, inputs)
    if spec is None:
        recipe, spec = _resolve(request, name, data, recipe)
    elif spec.classes != data.classes:
        raise folder.holds_another(f"the classes {', '.join(spec.classes[:10])}")

    task = Task(spec)
    objective = task.objective(recipe.settings, ClassMapping.of(data, "train", spec))
    shape = objective.example_shape(samples)
    epoch_steps = stored.get("epoch_steps") or math.ceil(len(samples) / recipe.training.batch_size)
    if not (objective.tunes or recipe.training.probe_images >= _LEAST_PROBED):
        raise InputError(f"this model learns only from its probe_images, so that must be at least {_LEAST_PROBED}")
    if not objective.tunes and not recipe.training.is_timed:
        recipe = recipe.with_training(epochs=None, steps=0)
    recipe = with_schedule(task, recipe, request.values, validation, epoch_steps, math.prod(shape))
    return TrainingPlan(
        folder=folder,
        stored=stored,
        inputs=inputs,
        lost=lost,
        running=_suit_running(settings_from(Running, values), task, recipe, shape, ranks, stored.get("machine", {})),
        request=request,
        recipe=recipe,
        task=task,
        samples=PackedSamples(samples),
        groups=torch.tensor([objective.shape_group(sample) for sample in samples]),
        validation=validation,
        objective=objective,
        example_shape=shape,
        epoch_steps=epoch_steps,
    )
