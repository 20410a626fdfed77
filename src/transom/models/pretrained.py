"""Backbones with weights: from Swin and a shipped patch, or from a model folder."""

import copy
import shlex
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from torch import Tensor

from transom.backbones.protocol import Backbone
from transom.backbones.pyramid import Pyramid
from transom.errors import FileError, InputError
from transom.models import folder
from transom.models.architectures import ARCHITECTURES, build_backbone, check_options, default_options
from transom.models.graft.copying import copy_swin
from transom.models.graft.patch import apply_patch, read_patch
from transom.models.spec import ModelSpec, Preprocessing, pretrained_spec
from transom.models.swin_weights import find_swin, public_swin, read_swin
from transom.models.timm_models import timm_backbone, timm_settings
from transom.models.weights import STEM, Undrawn, adapt_stem, load_whole

PATCHES = Path(__file__).parent / "patches"
_NEED_NO_PATCH = ("geometry", "drop_path_rate", "drop_rate", "num_classes", "in_chans", "global_pool", "shortcut")


def _plain(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def set_flags(options: Mapping[str, Any]) -> list[str]:
    return [word for key, value in options.items() for word in ("--set", f"{key}={_plain(value)}")]


def graft_command(name: str, options: Mapping[str, Any]) -> str:
    sets = set_flags(options)
    return shlex.join(["transom", "graft", public_swin(name), "--to", name, "--photos", "PHOTOS", "--out", name, *sets])


def _classifier_names(model: Backbone) -> set[str]:
    own = set(model.get_classifier().parameters())
    return {name for name, tensor in model.state_dict(keep_vars=True).items() if tensor in own}


def load_adapted(model: Backbone, tensors: Mapping[str, Tensor], source: object) -> None:
    """Load a backbone's tensors whole, but for a stem of other channels and a classifier of other classes."""
    tensors, own = dict(tensors), model.state_dict()
    if isinstance(model, Pyramid) and STEM in tensors and tensors[STEM].shape[1] != model.in_chans:
        tensors[STEM] = adapt_stem(tensors[STEM], model.in_chans)
    classifier = _classifier_names(model) or {name for name in tensors if name.startswith("head.fc.")}
    shapes = [(tensors[name].shape, getattr(own.get(name), "shape", None)) for name in classifier if name in tensors]
    if len(shapes) == len(classifier) and any(stored != wanted for stored, wanted in shapes):
        tensors = _with_fresh(tensors, own, classifier)
    load_whole(model, tensors, source)


def _with_fresh(tensors: Mapping[str, Tensor], own: Mapping[str, Tensor], names: set[str]) -> dict[str, Tensor]:
    kept = {name: tensor for name, tensor in tensors.items() if name not in names}
    return kept | {name: tensor for name, tensor in own.items() if name in names}


def _with_new_shortcut(tensors: Mapping[str, Tensor], model: Backbone) -> Mapping[str, Tensor]:
    return tensors if model.shortcut is None else {**tensors, "shortcut": model.shortcut}


def named_spec(name: str) -> ModelSpec:
    """The classifier that a name stands for."""
    if name in ARCHITECTURES:
        return pretrained_spec(name, {})
    own = timm_settings(name)
    spec = pretrained_spec(name, {}, own.num_classes)
    spec.preprocessing = Preprocessing(
        size=own.input_size[-1],
        crop_pct=min(own.crop_pct, 1),
        crop_mode="squash" if own.crop_mode == "squash" else "center",
        interpolation="bilinear" if own.interpolation == "bilinear" else "bicubic",
        mean=own.mean,
        std=own.std,
    )
    return spec


def changed_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that a shipped patch was not fitted for."""
    given, defaults = check_options(name, dict(options)), default_options(name)
    return {k: v for k, v in given.items() if k not in _NEED_NO_PATCH and _plain(v) != _plain(defaults[k])}


def has_weights(name: str, options: Mapping[str, Any]) -> bool:
    if name not in ARCHITECTURES:
        return True
    return not changed_options(name, options) and (name == "swin_tiny" or (PATCHES / f"{name}.safetensors").exists())


def pretrained_backbone(name: str, cache_dir: str | Path | None = None, **options: Any) -> Any:
    if name not in ARCHITECTURES:
        return timm_backbone(name, True, **check_options(name, options))
    if not has_weights(name, options):
        changed = changed_options(name, options)
        raise InputError(
            f"no pretrained weights ship for {name}{' with these options' if changed else ''}. Make them from a folder "
            f"of unlabelled photos, then use the folder ./{name} as the model:\n  {graft_command(name, changed)}"
        )
    path = find_swin(public_swin(name), cache_dir)
    with nullcontext() if options else Undrawn():  # with options, the head may be new
        model = build_backbone(name, **options)
    swin = read_swin(path)
    tensors = swin.tensors
    if name != "swin_tiny":
        patch = read_patch(PATCHES / f"{name}.safetensors")
        if (wanted := patch.about["swin_sha256"]) != swin.sha256:
            raise FileError(path, f"is not the Swin file that {name} was fitted to (SHA-256 {wanted}); delete it")
        tensors = apply_patch(copy_swin(swin.tensors, model), patch.tensors)
    load_adapted(model, _with_new_shortcut(tensors, model), path)
    return model


def stored_backbone(path: Path, **options: Any) -> Any:
    """The backbone in a model folder of any task, with `options` over the stored ones."""
    spec, tensors = folder.read_spec(path), folder.read_weights(path)
    geometry = options.pop("geometry", None)  # set afterwards, since it may resize tables
    model = build_backbone(spec.architecture, **{"num_classes": len(spec.classes), **spec.options, **options})
    if any(name.startswith("backbone.") for name in tensors):
        inner = {name.removeprefix("backbone."): x for name, x in tensors.items() if name.startswith("backbone.")}
        headless = copy.deepcopy(model)
        headless.drop_classifier()
        tensors = _with_fresh(inner, model.state_dict(), model.state_dict().keys() - headless.state_dict().keys())
    elif not spec.classes:
        tensors = _with_fresh(tensors, model.state_dict(), _classifier_names(model))
    if not spec.options.get("shortcut"):
        tensors = dict(_with_new_shortcut(tensors, model))
    elif model.shortcut is None:
        tensors.pop("shortcut", None)
    load_adapted(model, tensors, path / folder.WEIGHTS)
    if geometry is not None:
        model.set_geometry(geometry)
    return model
