"""The record of a run or a graft, brought from any released format to the present one."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean
from typing import Any

from transom.data.dataset import Sample
from transom.models.folder import CONFIG, read_spec
from transom.models.upgrade import upgraded_spec

FORMAT_VERSION = 3

# Recipe keys by the version that brought them, with what a run did until then.
_EVERY_TASK = {2: {"head_optimizer": "adamw", "frozen_stages": 0, "evaluation_share": None}, 3: {"probe_images": 0}}
_DETECTORS: dict[int, dict[str, Any]] = {
    2: {"head_kind": "anchors", "head_weights": None, "box_voting": False, "refine_sides": False},
    3: {"name_boxes": False},
}
_BY_TASK: dict[str, dict[int, dict[str, Any]]] = {
    "classify": {3: {"class_balance": 0}},
    "tag": {3: {"class_balance": 0}},
    "segment": {2: {"loss_spacing": 1}, 3: {"head_kind": "upernet"}},
    "detect": _DETECTORS,
    "instances": _DETECTORS,
}


def upgraded(record: dict[str, Any], version: int, last_model: Path) -> dict[str, Any]:
    if version == FORMAT_VERSION:
        return record
    if "spec" in record:
        record["spec"] = upgraded_spec(record["spec"], version)
    elif (last_model / CONFIG).exists():  # in version 1, only its models held the spec
        record["spec"] = read_spec(last_model).model_dump(mode="json")
    if version == 1:  # it had no fingerprints, but a digest of a run's labels, or the number of a graft's photos
        record |= {"inputs": None, "outline": record["request"].get("data") or record["request"]["photos"]}
    if "recipe" in record:
        for added in (_EVERY_TASK, _BY_TASK.get(record["request"]["task"], {})):
            for since, values in added.items():
                if version < since:
                    record["recipe"] = values | record["recipe"]
    return record


def upgraded_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """Before version 3, the best classifier had no balanced score."""
    best = state.get("progress", {}).get("best")
    if best and "top1" in best["metrics"]:
        best["metrics"].setdefault("balanced_top1", fmean(row["top1"] for row in best["per_class"].values()))
    return state


def outline_of_labels(classes: list[str], samples: Iterable[Sample]) -> str:
    """What a record that has no fingerprints knows a run's data by: the images' names, sizes and labels."""
    digest = hashlib.sha256(json.dumps(classes).encode())
    for sample in samples:
        labels = sample.label, sample.pixels, [(each.label, each.box) for each in sample.objects]
        digest.update(os.fsencode(sample.name.rpartition(os.sep)[2]) + repr((sample.shape, labels)).encode())
    return digest.hexdigest()
