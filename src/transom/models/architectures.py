"""The named backbones, built with random weights and fused layers."""

import inspect
from typing import Any

from pydantic import TypeAdapter, ValidationError

from transom.backbones.lgvit import LGViT
from transom.backbones.protocol import Backbone
from transom.backbones.win import Win
from transom.errors import InputError, check_choice
from transom.fast import fuse
from transom.models import timm_models

_DEEP = (2, 2, 18, 2)
ARCHITECTURES: dict[str, tuple[type[Backbone], dict[str, Any]]] = {
    "win_tiny": (Win, {"drop_path_rate": 0.1}),
    "win_small": (Win, {"depths": _DEEP, "drop_path_rate": 0.3}),
    "win_base": (Win, {"embed_dim": 128, "depths": _DEEP, "drop_path_rate": 0.5}),
    "lgvit_tiny": (LGViT, {"drop_path_rate": 0.2}),
    "swin_tiny": (Win, {"conv": "none", "pos": "rpe", "shift": True, "drop_path_rate": 0.2}),
}


def is_architecture(name: str) -> bool:
    return name in ARCHITECTURES or timm_models.is_timm(name)


def _declared(name: str) -> dict[str, tuple[Any, Any]]:
    """Each option's type and default."""
    if name not in ARCHITECTURES and timm_models.is_timm(name):
        return timm_models.OPTIONS
    check_choice("model", name, ARCHITECTURES)
    kind, own = ARCHITECTURES[name]
    owners = [owner for owner in kind.__mro__ if issubclass(owner, Backbone)]
    parameters = [each for owner in owners for each in inspect.signature(owner).parameters.values()]
    keywords = (each for each in parameters if each.kind is each.KEYWORD_ONLY)
    return {each.name: (each.annotation, own.get(each.name, each.default)) for each in keywords}


def default_options(name: str) -> dict[str, Any]:
    """Every option that the backbone takes, with its default."""
    return {key: default for key, (_, default) in _declared(name).items()}


def check_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with each value in its declared type."""
    declared, checked = _declared(name), {}
    for key, value in options.items():
        check_choice(f"option of {name}", key, declared)
        try:
            checked[key] = TypeAdapter(declared[key][0]).validate_python(value)
        except ValidationError as error:
            raise InputError(f"option {key}={value!r}: {error.errors()[0]['msg']}") from None
    return checked


def build_backbone(name: str, **options: Any) -> Any:
    """One of ours as a `Pyramid`, or else one of timm's as a `TimmBackbone`."""
    checked = check_options(name, options)
    if name not in ARCHITECTURES:
        return timm_models.timm_backbone(name, **checked)
    kind, defaults = ARCHITECTURES[name]
    return fuse(kind(**defaults | checked))
