"""`check`."""

from collections import Counter
from pathlib import Path
from typing import Any

from transom.api.overrides import Overrides, parse_overrides
from transom.data.dataset import DataSet, class_keys
from transom.data.loading import Paths, load_for_training
from transom.data.splits.memory import Memory
from transom.errors import check_choice
from transom.registry import labels_for, task_for


def _describe_split(data: DataSet, split: str) -> dict[str, Any]:
    samples, keys = data.splits[split], class_keys(data.classes)
    described: dict[str, Any] = {"images": len(samples)}
    if data.mask_codes:
        pixels = data.class_pixels(split)
        return described | {"pixel_share": dict(zip(keys, (pixels / max(1, pixels.sum())).tolist(), strict=True))}
    counts = Counter(label for sample in samples for label in sample.labels())
    if any(sample.objects for sample in data.samples()):
        described |= {"objects": counts.total(), "crowds": sum(each.crowd for s in samples for each in s.objects)}
    return described | {"per_class": {key: counts[label] for label, key in enumerate(keys)}}


def _start_of(model: str | Path | None) -> dict[str, Any]:
    if model is None:
        return {"memory": Memory(shipped=["patches"])}
    from transom.api.sources import spec_for  # it brings timm, which takes seconds

    spec = spec_for(model)
    return {"memory": Memory(**spec.seen.model_dump()), "earlier_group": spec.data_flags.get("group")}


def check(
    data: Paths,
    *,
    task: str | None = None,
    images: str | Path | None = None,
    labels: str | Path | None = None,
    column: str | None = None,
    group: str | None = None,
    model: str | Path | None = None,
    seed: int = 0,
    set: Overrides = None,
) -> dict[str, Any]:
    """What `train` would find in `data`, and what is wrong with it. Raises where `train` would not run."""
    settings = parse_overrides(set)
    for key in settings:
        check_choice("setting for check", key, ["bands"])
    settings |= {"images": images, "labels": labels, "column": column, "group": group} | _start_of(model)
    dataset = load_for_training(data, labels_for(task), seed, thorough=True, shipped_head=True, **settings)
    return {
        "task": task or task_for(dataset.kind),
        "format": dataset.format,
        "read": dataset.read | {"splits": dataset.split_source},
        "classes": dataset.classes,
        "splits": {name: _describe_split(dataset, name) for name in dataset.splits},
        "guessed": sum(each.guessed for each in dataset.samples()) + dataset.left_out.get("guessed", 0),
        "left_out": dataset.left_out,
        "unused": dataset.unused,
        "problems": [problem._asdict() for problem in dataset.problems],
    }
