"""Backbones as timm models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
from torch import nn

from transom.api.sources import find_folder
from transom.backbones.pyramid import Pyramid
from transom.errors import FileError, InputError
from transom.models import folder
from transom.models.architectures import ARCHITECTURES
from transom.models.pretrained import stored_backbone
from transom.models.spec import Preprocessing, pretrained_spec


def create_model(model: str | Path, pretrained: bool = False, **options: Any) -> nn.Module:
    """`timm.create_model` for a name. A model folder or run folder gives its backbone, always with its weights."""
    path = find_folder(model)
    if path is None:
        return timm.create_model(str(model), pretrained, **options)
    spec = folder.read_spec(path)
    if spec.architecture not in ARCHITECTURES:
        return stored_backbone(path, **options).model
    config = folder.timm_config(spec.preprocessing, len(spec.classes), spec.options.get("in_chans", 3))
    config |= {"source": "local-dir", "file": str(path), "label_names": spec.classes}
    return timm.create_model(spec.architecture, True, pretrained_cfg=config, **options)


def save_model(model: nn.Module, out: str | Path, classes: Sequence[str] | None = None) -> Path:
    """Write a classifier from `create_model` as a model folder. A model already in `out` is replaced."""
    out = Path(out)
    if not isinstance(model, Pyramid):
        raise InputError("save_model takes a model from create_model, made without features_only")
    if (out / folder.CONFIG).exists():
        folder.read_spec(out)  # anything else's config must not be overwritten
    config = model.pretrained_cfg
    options = model.options | {"in_chans": model.in_chans, "global_pool": model.head.global_pool.pool_type}
    spec = pretrained_spec(config["architecture"], options, model.num_classes)
    known = config.get("label_names", ())
    names = list(classes if classes is not None else known if len(known) == model.num_classes else spec.classes)
    if len(names) != model.num_classes:
        raise FileError(out, f"{len(names)} class names were given for {model.num_classes} classes")
    if names != spec.classes:
        spec.classes, spec.class_ids = names, []
    kept = {key: config[key] for key in ("crop_pct", "crop_mode", "interpolation", "mean", "std")}
    spec.preprocessing = Preprocessing(size=config["input_size"][-1], **kept)
    folder.write_folder(out, spec, model.state_dict())
    return out
