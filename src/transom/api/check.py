"""`check`."""

from collections import Counter
from pathlib import Path
from typing import Any

from transom.data.dataset import DataSet
from transom.data.loading import load_for_training
from transom.tasks.base import class_keys
from transom.tasks.registry import task_named


def _describe_split(data: DataSet, split: str) -> dict[str, Any]:
    samples, keys = data.splits[split], class_keys(data.classes)
    if data.task == "segment":
        pixels = data.class_pixels(split)
        return {
            "images": len(samples),
            "pixel_share": dict(zip(keys, (pixels / max(1, pixels.sum())).tolist(), strict=True)),
        }
    classify = data.task == "classify"
    counts = Counter(each.label for sample in samples for each in ([sample] if classify else sample.objects))
    objects = {} if classify else {"objects": counts.total()}
    return {"images": len(samples), **objects, "per_class": {key: counts[label] for label, key in enumerate(keys)}}


def check(data: str | Path, *, task: str | None = None, seed: int = 0) -> dict[str, Any]:
    """What `train` would find in `data`, and what is wrong with it. Raises where `train` would not run."""
    dataset = load_for_training(data, task and task_named(task).name, seed, thorough=True)
    return {
        "task": dataset.task,
        "format": dataset.format,
        "classes": dataset.classes,
        "splits": {name: _describe_split(dataset, name) for name in ("train", "val", "test") if name in dataset.splits},
        "problems": [problem._asdict() for problem in dataset.problems],
    }
