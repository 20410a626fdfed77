"""`train`."""

import hashlib
import json
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from torch import nn

from transom.api.evaluate import scores_as_result
from transom.api.overrides import Overrides, parse_overrides
from transom.api.sources import find_folder, open_network, spec_for
from transom.console import log
from transom.data.dataset import DataSet, Sample
from transom.data.loading import announce_problems, load_for_training
from transom.data.packed import PackedSamples
from transom.data.sampler import Sampler
from transom.engine import run_folder
from transom.engine.loader import MicroBatches
from transom.engine.machine import accelerator_for, settle
from transom.engine.recipe import Recipe, Running, build_recipe, overlay, read_recipe, with_defaults
from transom.engine.stepper import Stepper
from transom.engine.tracking import tracker
from transom.engine.trainer import Trainer
from transom.errors import FileError, InputError, require_extra
from transom.files import claim_folder
from transom.models import folder
from transom.models.architectures import build_backbone
from transom.models.pretrained import pretrained_backbone, stored_backbone
from transom.models.spec import ModelSpec
from transom.models.weights import load_whole
from transom.report.training import write_report
from transom.tasks.base import ClassMapping, Scores, Task
from transom.tasks.pixels import seed_everything
from transom.tasks.registry import task_named


class Request(NamedTuple):
    """What the user asked for. Two commands with equal requests are the same run."""

    task: str
    model: str
    from_scratch: bool
    values: dict[str, Any]  # the recipe keys that the user chose
    data: str  # a digest of the images' names, sizes and labels


def _data_digest(data: DataSet) -> str:
    """The same wherever the data set is moved."""
    digest = hashlib.sha256(json.dumps(data.classes).encode())
    for sample in (*data.splits["train"], *data.splits["val"]):
        labels = sample.label, sample.pixels, [(each.label, each.box) for each in sample.objects]
        digest.update(os.fsencode(sample.name.rpartition(os.sep)[2]) + repr((sample.shape, labels)).encode())
    return digest.hexdigest()


def _check_same_run(out: Path, stored: Request, request: Request, architecture: str) -> None:
    def essentials(each: Request) -> dict[str, Any]:
        kind = task_named(each.task)
        values = build_recipe(kind, architecture, with_defaults(kind, each.values, each.from_scratch)).flat()
        return {key: value for key, value in values.items() if key not in Running.model_fields}

    before, now = (each._replace(values={})._asdict() for each in (stored, request))
    if before == now:
        before, now = essentials(stored), essentials(request)
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        detail = "other images or labels" if changed[0] == "data" else f"{changed[0]} {before.get(changed[0])}"
        raise FileError(
            out, f"holds another run, with {detail}. Repeat its command to resume it, or choose another --out"
        )


def _keeps_head(request: Request, spec: ModelSpec) -> bool:
    """Whether the model to start from has a head for the same task and classes."""
    before = spec_for(request.model)
    return (before.task, before.head) == (spec.task, spec.head) and spec.classes in (before.classes, before.class_ids)


def _start_network(request: Request, kind: type[Task], spec: ModelSpec) -> tuple[Task, nn.Module]:
    path, before, same_head = find_folder(request.model), spec_for(request.model), _keeps_head(request, spec)
    options: dict[str, Any] = spec.options | {"num_classes": len(spec.classes), "in_chans": 3, "global_pool": "avg"}
    if request.from_scratch:
        backbone = build_backbone(spec.architecture, **before.options | options)
    else:
        backbone = stored_backbone(path, **options) if path else pretrained_backbone(request.model, **options)
        if not same_head:
            backbone.reset_classifier(len(spec.classes))
    spec.options = dict(backbone.options)
    task = kind(spec)
    network = task.build(backbone)
    if path and same_head and not request.from_scratch and network is not backbone:
        own = {name: x for name, x in network.state_dict().items() if name.startswith("backbone.")}
        load_whole(network, folder.read_weights(path) | own, path)
    return task, network


def _prepare(
    request: Request, recipe: Recipe, data: DataSet, accelerator: Accelerator
) -> tuple[Stepper, MicroBatches, list[Sample], ClassMapping]:
    kind, samples, training = task_named(request.task), data.splits["train"], recipe.training
    recipe.resolve(len(samples), accelerator.num_processes, set(request.values))
    spec = ModelSpec(
        architecture=spec_for(request.model).architecture,
        options=recipe.options,
        task=kind.name,
        classes=data.classes,
        held_out=data.held_out,
        **kind.resolve(recipe.settings, data),
    )
    spec.preprocessing = spec.preprocessing.model_copy(update=data.pixel_settings())
    seed_everything(training.seed)
    task, network = _start_network(request, kind, spec)
    mapping = ClassMapping.of(data, "train", spec)
    sampler = Sampler(torch.tensor([task.shape_group(each) for each in samples]), training.batch_size, training.seed)
    place = accelerator.process_index, accelerator.num_processes
    pieces = MicroBatches(
        task, recipe.settings, PackedSamples(samples), mapping, sampler, *place, recipe.running.device_batch
    )
    samples.clear()  # only the packed copy is needed from here on
    return Stepper(task, network, recipe, accelerator), pieces, data.splits["val"], mapping


def _conclude(trainer: Trainer, values: dict[str, Any]) -> dict[str, Any]:
    """Write the report, and give the best model's scores."""
    task, network = open_network(trainer.out / run_folder.BEST)
    run, state = task.runner(network.to(trainer.accelerator.device)), trainer.progress
    write_report(trainer.out / run_folder.REPORT, task, run, trainer.validation, trainer.mapping, state, values)
    return scores_as_result(Scores(**state.best or {}), len(trainer.validation)) | {"steps": state.step}


def _run(request: Request, recipe: Recipe, data: DataSet, out: Path, record: dict[str, Any] | None) -> dict[str, Any]:
    with accelerator_for(recipe.running) as accelerator:
        main = accelerator.is_main_process
        machine = settle(recipe.running, accelerator, record and record["machine"])
        stepper, pieces, validation, mapping = _prepare(request, recipe, data, accelerator)
        with claim_folder(out, run_folder.RECORD) if main else nullcontext():
            if main and run_folder.read_record(out) != record:
                raise FileError(out, "another process has just written here; run the command again")
            values = {
                "task": request.task,
                "model": request.model,
                "from_scratch": request.from_scratch,
            } | recipe.flat()
            record = {"request": request._asdict(), "recipe": recipe.flat(), "machine": machine}
            if main:
                run_folder.write_record(out, record)
                run_folder.write_recipe(out, values)
            with tracker(out, main and recipe.running.tensorboard) as track:
                trainer = Trainer(stepper, pieces, validation, mapping, out, track)
                trainer.resume()
                resumed_from = trainer.progress.step
                plan = request.model, request.task, len(pieces.samples), trainer.total, recipe.training.batch_size
                log.info("%s, %s: %d images, %d steps of %d, %s on %s", *plan, machine["precision"], machine["device"])
                if not (resumed_from or request.from_scratch or _keeps_head(request, stepper.task.spec)):
                    trainer.start_head()
                trainer.run()
            result = [_conclude(trainer, values) if main else {}]
            if main:
                run_folder.finish(out, record, result[0])
        return broadcast_object_list(result)[0] | {"resumed_from": resumed_from}


@torch.enable_grad()
def train(
    data: str | Path,
    out: str | Path,
    *,
    model: str | Path | None = None,
    task: str | None = None,
    recipe: str | Path | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    from_scratch: bool = False,
    compile: bool = False,
    device: str | None = None,
    set: Overrides = None,
) -> dict[str, Any]:
    """Train on `data` into the run folder `out`, or resume the run that is there. Returns the best model's scores."""
    flags: dict[str, Any] = {
        "model": model and str(model),
        "task": task,
        "from_scratch": from_scratch or None,
        "compile": compile or None,
    }
    flags |= {"epochs": epochs, "batch_size": batch_size, "image_size": image_size, "lr": lr, "seed": seed}
    flags |= {"workers": workers, "device": device}
    given = {key: value for key, value in flags.items() if value is not None}
    values = overlay(read_recipe(recipe) if recipe else {}, parse_overrides(set), given)
    if isinstance(model, Path) and not model.is_absolute():
        values["model"] = os.path.join(os.curdir, model)  # noqa: PTH118 - a path is never a name
    source, wanted = str(values.pop("model", "win_tiny")), values.pop("task", None)
    scratch, out = bool(values.pop("from_scratch", False)), Path(out)
    architecture, record = spec_for(source).architecture, run_folder.read_record(out)
    if not isinstance(seed := values.get("seed", 0), int):
        raise InputError(f"the seed must be a whole number, not {seed!r}")
    dataset = load_for_training(data, wanted and task_named(wanted).name, seed)
    announce_problems(dataset)
    kind, path = task_named(dataset.task), find_folder(source)
    request = Request(
        kind.name, str(Path(source).resolve()) if path else source, scratch, values, _data_digest(dataset)
    )
    resolved = build_recipe(kind, architecture, with_defaults(kind, values, scratch))
    if resolved.running.tensorboard:
        require_extra("tensorboard", "tensorboard")
    if record:
        _check_same_run(out, Request(**record["request"]), request, architecture)
        if "result" in record:
            log.info("this run is finished")
            return record["result"] | {"resumed_from": record["result"]["steps"]}
        resolved = build_recipe(kind, architecture, resolved.flat() | record["recipe"] | resolved.running.model_dump())
    return _run(request, resolved, dataset, out, record)
