"""`info`."""

import re
from functools import partial
from pathlib import Path
from typing import Any, cast

from transom.api.overrides import Overrides, parse_overrides
from transom.api.sources import blank_network, find_folder, is_onnx, spec_for
from transom.backbones.protocol import backbone_of
from transom.engine.measure import count_macs
from transom.errors import InputError, require_extra
from transom.models.card import read_card
from transom.tasks.task import parts_of

Size = str | int | tuple[int, int]
_LONGEST_SIDE = 100_000


def parse_size(size: Size) -> tuple[int, int]:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    found = re.fullmatch(r"\s*(\d+)(?:\s*[xX\u00d7*,]\s*(\d+))?\s*", text)
    sides = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
    if not 1 <= min(sides) <= max(sides) <= _LONGEST_SIDE:
        raise InputError(f"a size is HEIGHTxWIDTH, such as 800x1280, up to {_LONGEST_SIDE} a side; not {size!r}")
    return sides


def info(
    model: str | Path,
    *,
    task: str | None = None,
    classes: int | None = None,
    size: Size | None = None,
    set: Overrides = None,
) -> dict[str, Any]:
    """Parameters and multiply-accumulates. A name needs no weights, and with `task` gets the papers' head."""
    if is_onnx(model):
        require_extra("onnx", "onnxruntime")
        from transom.deploy.runtime import open_onnx

        spec, stored = open_onnx(Path(model))[0], True
    else:
        spec, stored = spec_for(model), find_folder(model) is not None
    if task not in (None, spec.task):
        spec.task, spec.head, stored = str(task), {}, False
    usual_classes, usual_size = parts_of(spec.task).predictor.paper_setting
    if classes is not None and classes < 1:
        raise InputError(f"--classes must be at least 1, not {classes}")
    if classes or not stored:
        spec.classes = [str(index) for index in range(classes or usual_classes)]
    card = stored and not is_onnx(model) and read_card(cast(Path, find_folder(model)))
    height, width = parse_size(size or (stored and spec.preprocessing.size) or usual_size)
    kind, network = blank_network(spec, **parse_overrides(set))
    backbone = backbone_of(network)
    macs = count_macs(partial(kind.predictor.run_counted_layers, network.eval()), (1, backbone.in_chans, height, width))
    return {
        "model": spec.architecture,
        "task": spec.task,
        "classes": len(spec.classes),
        "size": [height, width],
        "options": backbone.options,
        "params": sum(parameter.numel() for parameter in network.parameters()),
        "gmacs": macs / 1e9,
    } | ({"card": card} if card else {})
