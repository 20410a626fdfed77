"""The named backbones, built with random weights and fused layers."""

import inspect
from typing import Any

from pydantic import TypeAdapter, ValidationError

from transom.backbones.lgvit import LGViT
from transom.backbones.pyramid import Pyramid
from transom.backbones.win import Win
from transom.errors import InputError, check_choice
from transom.fast import fuse

_DEEP = (2, 2, 18, 2)
ARCHITECTURES: dict[str, tuple[type[Pyramid], dict[str, Any]]] = {
    "win_tiny": (Win, {"drop_path_rate": 0.1}),
    "win_small": (Win, {"depths": _DEEP, "drop_path_rate": 0.3}),
    "win_base": (Win, {"embed_dim": 128, "depths": _DEEP, "drop_path_rate": 0.5}),
    "lgvit_tiny": (LGViT, {"drop_path_rate": 0.2}),
    "swin_tiny": (Win, {"conv": "none", "pos": "rpe", "shift": True, "drop_path_rate": 0.2}),
}


def _parameters(name: str) -> dict[str, inspect.Parameter]:
    check_choice("model", name, ARCHITECTURES)
    signatures = (inspect.signature(kind).parameters for kind in (ARCHITECTURES[name][0], Pyramid))
    return {key: each for found in signatures for key, each in found.items() if each.kind is each.KEYWORD_ONLY}


def default_options(name: str) -> dict[str, Any]:
    """Every option that the backbone takes, with its default."""
    return {key: each.default for key, each in _parameters(name).items()} | ARCHITECTURES[name][1]


def check_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """`options` with each value in its declared type."""
    parameters, checked = _parameters(name), {}
    for key, value in options.items():
        check_choice(f"option of {name}", key, parameters)
        try:
            checked[key] = TypeAdapter(parameters[key].annotation).validate_python(value)
        except ValidationError as error:
            raise InputError(f"option {key}={value!r}: {error.errors()[0]['msg']}") from None
    return checked


def build_backbone(name: str, **options: Any) -> Pyramid:
    checked = check_options(name, options)
    kind, defaults = ARCHITECTURES[name]
    return fuse(kind(**defaults | checked))
