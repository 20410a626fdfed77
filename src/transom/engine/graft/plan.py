"""From what a user asks `graft` for to a plan."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from transom.data.dataset import Sample
from transom.data.packed import PackedSamples
from transom.data.photos import set_aside
from transom.engine.recipe import Running, option_names, settings_from
from transom.engine.runs.fingerprints import Fingerprints, names_within
from transom.engine.runs.folder import RunFolder
from transom.engine.runs.lifecycle import Plan, check_same_inputs, check_same_outline, check_same_settings
from transom.engine.runs.machine import suit_to_machine
from transom.errors import FileError, InputError, check_choice
from transom.models.architectures import build_backbone
from transom.models.graft.copying import swin_size
from transom.models.graft.patch import Patch, read_patch
from transom.models.graft.settings import FitSettings
from transom.models.pretrained import PATCHES, set_flags
from transom.models.spec import Preprocessing
from transom.models.swin_weights import SwinWeights, find_swin, read_swin

PATCH = "patch.safetensors"
RUNNING_KEYS = {"threads", "workers", "checkpoint_minutes"}
_CHECKPOINT_MINUTES = 0.5  # a patch is small


class Photos(NamedTuple):
    root: Path
    samples: Sequence[Sample]
    preprocessing: Preprocessing  # for its range of values and its bands
    folder_names: list[str]  # for the command that the patch records


@dataclass(frozen=True)
class GraftRequest:
    swin: str | Path
    to: str
    photos: Photos
    values: dict[str, Any]  # the model's options and the fit's settings
    start: Sequence[Path] = ()  # earlier grafts, whose average is fitted further
    from_shipped: bool = False  # borrow from the patch that ships for `to`, where that brings the start closer


@dataclass(frozen=True, kw_only=True)
class GraftPlan(Plan):
    about: dict[str, Any]  # what the patch says of itself, but for the command
    command: str
    settings: FitSettings
    options: dict[str, Any]  # the student's
    swin: SwinWeights
    earlier: list[Patch]
    shipped: Patch | None
    fitted: PackedSamples
    aside: list[Sample]
    preprocessing: Preprocessing

    def record(self) -> dict[str, Any]:
        return {"request": self.about}


def split_values(to: str, values: dict[str, Any]) -> tuple[dict[str, Any], FitSettings, Running]:
    """The student's options, the fit's settings, and how to use the machine."""
    names = option_names(to)
    if cut := values.keys() & {"heads", "mlp_widths", "merge_ranks"}:
        raise InputError(f"Swin's weights do not fit other {min(cut)}; use `transom shrink`, or train --from-scratch")
    for key in values:
        check_choice(f"setting for a graft to {to}", key, [*names, *FitSettings.model_fields, *sorted(RUNNING_KEYS)])
    running = settings_from(Running, {"checkpoint_minutes": _CHECKPOINT_MINUTES} | values, "setting")
    return {key: values[key] for key in values if key in names}, settings_from(FitSettings, values, "setting"), running


def _read_earlier(path: Path, student: dict[str, Any]) -> Patch:
    patch = read_patch(path)
    if changed := [key for key, value in student.items() if patch.about[key] != value]:
        raise FileError(path, f"was made with another {changed[0]}: {patch.about[changed[0]]}")
    return patch


def _shipped_for(to: str, swin: SwinWeights) -> Patch | None:
    path = PATCHES / f"{to}.safetensors"
    return patch if path.exists() and (patch := read_patch(path)).about["swin_sha256"] == swin.sha256 else None


def _check_same_request(folder: RunFolder, stored: dict[str, Any], about: dict[str, Any]) -> None:
    def essentials(each: dict[str, Any]) -> dict[str, Any]:
        keys = ["architecture", "swin_sha256", "after"]
        return {key: each[key] for key in keys} | each["options"] | FitSettings(**each["settings"]).model_dump()

    check_same_settings(folder, essentials(stored["request"]), essentials(about))


def _command(request: GraftRequest, out: Path) -> str:
    words = ["transom", "graft", Path(request.swin).name, "--to", request.to]
    words += [word for name in request.photos.folder_names for word in ("--photos", name)]
    words += ["--out", out.name, *(word for path in request.start for word in ("--start", path.name))]
    return shlex.join(words + set_flags({k: v for k, v in request.values.items() if k not in RUNNING_KEYS}))


def plan_graft(request: GraftRequest, folder: RunFolder, device: torch.device) -> GraftPlan:
    """Plan a new graft, or take up the one in `folder`. Any other graft there is refused."""
    stored, photos = folder.read_record(), request.photos
    options, settings, running = split_values(request.to, request.values)
    swin = read_swin(path := find_swin(request.swin))
    size = swin_size(swin.tensors)
    with torch.device("meta"):
        built = build_backbone(request.to, **options).options
    if any(built[key] != size[key] for key in ("embed_dim", "depths")):
        sizes = [f"width {each['embed_dim']} and depths {each['depths']}" for each in (size, built)]
        mend = "graft from a Swin of that size, or train with --from-scratch"
        raise FileError(path, f"has {sizes[0]}, unlike {request.to} with {sizes[1]}; {mend}")
    student = {"architecture": request.to, "options": built, "swin_sha256": swin.sha256}
    starts = {f"starting patch {n}": each / PATCH if each.is_dir() else each for n, each in enumerate(request.start, 1)}
    earlier = [_read_earlier(each, student) for each in starts.values()]
    after = list(dict.fromkeys(step for each in earlier for step in each.about["command"].split(" && ")))

    inputs = Fingerprints.of(photos.root, {"photos": photos.samples}, starts, stored.get("inputs"))
    lost = check_same_inputs(folder, stored, inputs)
    name_of = names_within(photos.root)
    present = {name_of(sample.name): sample for sample in photos.samples}
    # Photos that are lost keep their places in the draw, so that the others stay on their sides.
    drawn = [name for name in (lost and folder.read_inputs()) or inputs.files if name not in starts]
    fitted, aside = ([present[name] for name in side if name in present] for side in set_aside(drawn))
    if not (fitted and aside):
        raise FileError(photos.root, "has too few readable photos to fit on some and measure on others")
    about = student | {"settings": settings.model_dump(mode="json"), "photos": len(fitted), "after": after}
    if stored:
        _check_same_request(folder, stored, about)
        check_same_outline(folder, stored, lambda: len(fitted))

    running = suit_to_machine(running, device, stored.get("machine", {}))
    precision = "fp32" if running.precision == "fp16" else running.precision  # fp16 would need loss scaling
    return GraftPlan(
        folder=folder,
        stored=stored,
        inputs=inputs,
        lost=lost,
        running=running.model_copy(update={"precision": precision, "device_batch": settings.batch_size}),
        about=about,
        command=" && ".join([*after, _command(request, folder.path)]),
        settings=settings,
        options={"num_classes": size["num_classes"]} | options,
        swin=swin,
        earlier=earlier,
        shipped=_shipped_for(request.to, swin) if request.from_shipped else None,
        fitted=PackedSamples(fitted),
        aside=aside,
        preprocessing=Preprocessing(
            size=settings.image_size, **photos.preprocessing.model_dump(include={"black_level", "white_level", "bands"})
        ),
    )
