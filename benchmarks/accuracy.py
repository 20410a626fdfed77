"""Accuracy of the pretrained weights and of the default recipes. Every model is trained afresh.

DATA holds the sets that docs/figures.md describes. The times are those of one AVX2 core:
  OMP_NUM_THREADS=1 taskset -c 0 python -m benchmarks.accuracy DATA
"""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.common import Targets, measured

OURS = ("lgvit_tiny", "win_tiny")
OTHERS = ("swin_tiny", "convnext_tiny.in12k_ft_in1k", "resnet50.a1_in1k")
# Each set's minutes, and its floors.
QUICK = {
    "camvid": (2, {"miou": 56}),
    "vessels": (2, {"foreground_iou": 55}),
    "cards": (3, {"box_ap": 50}),
    "cells": (2, {"box_ap": 52}),
    "pedestrians": (1.5, {"box_ap": 62, "mask_ap": 45}),
    "trash": (1.5, {"top1": 85}),
}
DEFAULT = {
    "camvid": (14, {"miou": 65.4}),
    "cells": (11, {"box_ap": 60.4}),
    "pedestrians": (11.5, {"box_ap": 71.5, "mask_ap": 59.6}),
    "trash": (9, {"top1": 89.3}),
}


def trained(data, runs, model, *flags):
    """The run's folder, its result and its minutes."""
    out = Path(tempfile.mkdtemp(dir=runs))
    result, seconds, _ = measured("train", data, "--out", out, "--model", model, *flags)
    return out, result, seconds / 60


def on_all_images(run, data):
    result = measured("eval", run, data)[0]
    return result | {f"{name}_iou": row["iou"] for name, row in result["per_class"].items() if "iou" in row}


def pretrained(targets, data, runs, models):
    swin = measured("eval", "swin_tiny", data / "imagenet-val")[0]["top1"]
    print(f"imagenet-val, swin_tiny: {swin:.2f}")
    for model in models:
        targets.check(
            f"imagenet-val, {model}", measured("eval", model, data / "imagenet-val")[0]["top1"], ">=", swin - 1
        )


def int8(targets, data, runs, models):
    for model in models:
        print(measured("export", model, "--out", file := runs / f"{model}-int8.onnx", "--int8")[:2])
        exact, quantised = (measured("eval", each, data / "imagenet-val")[0]["top1"] for each in (model, file))
        targets.check(f"imagenet-val, {model} in int8", quantised, ">=", exact - 1)


def quick(targets, data, runs, models):
    for model in models:
        for name, (minutes, floors) in QUICK.items():
            run, _, taken = trained(data / name, runs, model, "--minutes", minutes)
            targets.check(f"{name}, {model}, % off {minutes} minutes", 100 * abs(taken / minutes - 1), "<=", 10)
            scores = on_all_images(run, data / name)
            for key, floor in floors.items():
                targets.check(f"{name}, {model}, {minutes} minutes, {key}", scores[key], ">=", floor)


def default(targets, data, runs, models):
    for model in models:
        for name, (minutes, floors) in DEFAULT.items():
            run, result, taken = trained(data / name, runs, model)
            targets.check(f"{name}, {model}, minutes", taken, "<=", minutes)
            for key, floor in floors.items():
                targets.check(f"{name}, {model}, {key}", result[key], ">=", floor)
            start, metric = json.loads((run / "metrics.jsonl").read_text().splitlines()[0]), result["metric"]
            targets.check(f"{name}, {model}, {metric} gained since step 0", result[metric] - start[metric], ">=", 0.1)


def with_a_second_class(pedestrians, cards, folder):
    """The pedestrians' set, with the photos of one kind of playing card as a second class."""
    folder.mkdir()
    for split in ("train", "val"):
        document = json.loads((cards / f"annotations/instances_{split}.json").read_bytes())
        kind = document["categories"][0]
        others = {each["image_id"] for each in document["annotations"] if each["category_id"] != kind["id"]}
        document["images"] = [image for image in document["images"] if image["id"] not in others]
        document["annotations"] = [each for each in document["annotations"] if each["image_id"] not in others]
        document["categories"] = [kind]
        (folder / split).symlink_to((cards / split).resolve())
        (folder / f"instances_{split}.json").write_text(json.dumps(document))
    return pedestrians, folder


def second_round(targets, data, runs, models):
    sets = with_a_second_class(data / "pedestrians", data / "cards", runs / "one-card")
    for model in models:
        first, _, _ = trained(sets[0], runs, model, "--task", "detect", "--minutes", 1.5)
        measured("train", *sets, "--out", second := runs / f"second-{model}", "--model", first, "--minutes", 1.5)
        before, after = (on_all_images(run, sets[0])["box_ap"] for run in (first, second))
        targets.check(f"pedestrians, {model}, box AP lost from {before:.1f} to a second class", before - after, "<=", 2)


def backbones(targets, data, runs, models):
    """A table, with no target."""
    for name in ("trash", "camvid", "cells", "pedestrians"):
        folders = [trained(data / name, runs, model, "--minutes", QUICK[name][0])[0] for model in (*OURS, *OTHERS)]
        rows = measured("compare", *folders, "--data", data / name)[0]["models"]
        for model, row in zip((*OURS, *OTHERS), rows, strict=True):
            low, high = row["difference_interval"]
            difference = f"{row['difference']:+.1f} ({low:+.1f} to {high:+.1f})"
            print(f"{name}, {model}: {row['score']:.1f}, {difference}, {row['ms']:.0f} ms, {row['megabytes']:.0f} MB")


def options(targets, data, runs, models):
    for model in models:
        option = {"win_tiny": "pos=rpe", "lgvit_tiny": "blocks=local,window"}[model]
        _, result, _ = trained(data / "trash", runs, model, "--set", option)
        targets.check(f"trash, {model} with {option}", result["top1"], ">=", 80)


def vessels(targets, data, runs, models):
    for model in models:
        _, result, _ = trained(data / "vessels", runs, model)
        targets.check(f"vessels, {model}, the vessels' IoU", result["per_class"]["foreground"]["iou"], ">=", 66.7)


def aerial(targets, data, runs, models):
    for model in models:
        _, result, _ = trained(data / "aerial", runs, model)
        targets.check(f"aerial, {model}, the cars' AP50", result["per_class"]["car"]["box_ap50"], ">=", 80)


if __name__ == "__main__":
    every = pretrained, int8, quick, default, second_round, backbones, options, vessels, aerial
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", choices=OURS, default=OURS[:1])
    arguments = parser.parse_args()
    with Targets() as targets, tempfile.TemporaryDirectory() as runs:
        for name in arguments.only:
            parts[name](targets, arguments.data, Path(runs), arguments.models)
