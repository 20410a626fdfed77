"""`graft`: pretrained weights for one of our backbones, from Swin's."""

import random
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor
from torchvision.transforms import v2

from transom.api.overrides import Overrides, parse_overrides
from transom.backbones.pyramid import Pyramid
from transom.console import log, progress
from transom.data.images import read_image
from transom.data.photos import split_photos
from transom.engine.checkpoint import CHECKPOINT, read_checkpoint, write_checkpoint
from transom.engine.devices import autocast, pick_device, training_precision
from transom.errors import FileError, check_choice, explain_invalid
from transom.files import claim_folder, read_json, write_json
from transom.models.architectures import build_backbone, default_options
from transom.models.folder import write_folder
from transom.models.graft.agreement import agreement, logits_of
from transom.models.graft.copying import copy_swin, swin_size
from transom.models.graft.fit import Fit, FitSettings
from transom.models.graft.patch import Patch, apply_patch, average_patches, for_storage, read_patch, write_patch
from transom.models.graft.start import start_patch
from transom.models.pretrained import set_flags
from transom.models.spec import Preprocessing, pretrained_spec
from transom.models.swin_weights import find_swin, read_swin
from transom.models.weights import load_whole
from transom.tasks.pixels import centre_crop, normalise, seed_everything

RECORD, PATCH = "graft.json", "patch.safetensors"
_START_PHOTOS = 32
_CHECKPOINT_SECONDS = 30


def centre_crops(files: Sequence[str], size: int, batch_size: int = 8) -> Iterator[Tensor]:
    preprocessing = Preprocessing(size=size)
    for start in range(0, len(files), batch_size):
        crops = [centre_crop(read_image(file), preprocessing) for file in files[start : start + batch_size]]
        yield torch.stack([normalise(crop, preprocessing) for crop in crops])


def _augmented(files: Sequence[str], settings: FitSettings, step: int) -> Tensor:
    """The batch of one step. The teacher labels whatever it is shown, so mixing stretches a few photos a long way."""
    seed_everything(settings.seed, step)
    aspects = 1 / settings.max_aspect, settings.max_aspect
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(settings.image_size, (0.2, 1), aspects, v2.InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.3, 0.3, 0.3)], 0.3),
        ]
    )
    batch = []
    for position in range(step * settings.batch_size, (step + 1) * settings.batch_size):
        epoch, index = divmod(position, len(files))
        file = files[np.random.default_rng([settings.seed, epoch]).permutation(len(files))[index]]
        photo = normalise(transform(read_image(file)), Preprocessing())
        if random.random() < 0.15:
            other = normalise(transform(read_image(random.choice(files))), Preprocessing())
            photo = photo.lerp(other, random.uniform(0, 0.5))
        batch.append(photo)
    return torch.stack(batch)


def _split_overrides(to: str, overrides: dict[str, Any]) -> tuple[dict[str, Any], FitSettings]:
    options = [key for key in default_options(to) if key not in ("in_chans", "num_classes", "global_pool")]
    for key in overrides:
        check_choice(f"setting for a graft to {to}", key, [*options, *FitSettings.model_fields])
    try:
        settings = FitSettings(**{key: value for key, value in overrides.items() if key not in options})
    except ValidationError as error:
        raise explain_invalid("setting", error) from None
    return {key: value for key, value in overrides.items() if key in options}, settings


def _read_start(path: Path, about: dict[str, Any]) -> Patch:
    patch = read_patch(path / PATCH if path.is_dir() else path)
    if changed := [key for key, value in about.items() if patch.about[key] != value]:
        raise FileError(path, f"was made with another {changed[0]}: {patch.about[changed[0]]}")
    return patch


def _fit(
    student: Pyramid, teacher: Pyramid, files: Sequence[str], settings: FitSettings, starts: list[Patch], out: Path
) -> tuple[dict[str, Tensor], int]:
    """The fitted patch, and the step from which it was resumed."""
    swin, device = teacher.state_dict(), next(teacher.parameters()).device
    if saved := read_checkpoint(out):
        patch = {name: tensor.to(device) for name, tensor in saved["patch"].items()}
        log.info("resuming from step %d", saved["step"])
    elif starts:
        patch = {name: tensor.to(device) for name, tensor in average_patches(starts).items()}
    else:
        photos = next(centre_crops(files, settings.image_size, _START_PHOTOS)).to(device)
        with progress("starting blocks", sum(student.options["depths"])) as advance:
            patch = start_patch(student, swin, photos, settings.rank, advance)
    fit = Fit(student, teacher, copy_swin(swin, student), patch, settings)
    if saved:
        fit.load_progress(saved)
    first, written = fit.step, -float("inf")
    precision = "bf16" if training_precision(device) == "bf16" else "fp32"  # fp16 would need loss scaling
    with progress("fitting", settings.steps, fit.step) as advance:
        while fit.step < settings.steps:
            with autocast(device, precision):
                loss = fit.advance(_augmented(files, settings, fit.step).to(device))
            if not np.isfinite(loss):
                raise FileError(out, "the fit's loss is no longer finite; lower lr and matrix_lr, with a new --out")
            advance(note=f"loss {loss:.3f}")
            if time.monotonic() - written > _CHECKPOINT_SECONDS:
                write_checkpoint(out, fit.state_dict())
                written = time.monotonic()
    return for_storage(fit.patch), first


@torch.enable_grad()
def graft(
    swin: str | Path,
    to: str,
    photos: str | Path,
    out: str | Path,
    *,
    start: Sequence[str | Path] = (),
    set: Overrides = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Copy `swin` into the backbone `to`, fit what is new on `photos`, and write a model folder and its patch.

    `start` lists earlier grafts' folders or patches, whose average is fitted further. Calling it again resumes.
    The result gives the agreement with Swin on photos that were set aside.
    """
    out, overrides, where = Path(out), parse_overrides(set), pick_device(device)
    options, settings = _split_overrides(to, overrides)
    fitted, aside = split_photos(Path(photos))
    weights = read_swin(path := find_swin(swin))
    size = swin_size(weights.tensors)
    seed_everything(settings.seed)
    student = build_backbone(to, **{"num_classes": size["num_classes"]} | options)
    teacher = build_backbone("swin_tiny", **size)
    if any(student.options[key] != size[key] for key in ("embed_dim", "depths")):
        raise FileError(path, f"has width {size['embed_dim']} and depths {size['depths']}, unlike {to}")
    load_whole(teacher, weights.tensors, path)
    about = {"architecture": to, "options": student.options, "swin_sha256": weights.sha256}
    paths = [Path(each) for each in ([start] if isinstance(start, str | Path) else start)]
    earlier = [_read_start(each, about) for each in paths]
    before = list(dict.fromkeys(step for each in earlier for step in each.about["command"].split(" && ")))
    request = about | {"settings": settings.model_dump(mode="json"), "photos": len(fitted), "after": before}
    with claim_folder(out, RECORD):
        record = read_json(out / RECORD) if (out / RECORD).exists() else {"request": request}
        if record["request"] != request:
            raise FileError(out, "holds another graft; repeat its command to resume it, or choose another --out")
        if "result" in record:
            return record["result"]
        write_json(out / RECORD, record)
        patch, resumed_from = _fit(student.to(where), teacher.to(where), fitted, settings, earlier, out)
        load_whole(student, apply_patch(copy_swin(weights.tensors, student), patch), path)
        sets = [word for each in paths for word in ("--start", each.name)] + set_flags(overrides)
        command = ["transom", "graft", Path(swin).name, "--to", to, "--photos", Path(photos).name, "--out", out.name]
        write_patch(
            out / PATCH, Patch(patch, request | {"command": " && ".join([*before, shlex.join([*command, *sets])])})
        )
        write_folder(out, pretrained_spec(to, student.options, size["num_classes"]), student.state_dict())
        scores = agreement(
            *(logits_of(model, centre_crops(aside, settings.image_size)) for model in (student, teacher))
        )
        record["result"] = {"images": len(aside), **scores, "steps": settings.steps, "resumed_from": resumed_from}
        write_json(out / RECORD, record)
        (out / CHECKPOINT).unlink(missing_ok=True)
    return record["result"]
