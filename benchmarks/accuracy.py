"""Accuracy of the pretrained weights and of the default recipes.

DATA holds the sets that docs/figures.md describes.
"""

import argparse
from pathlib import Path
from statistics import fmean

from benchmarks.common import Targets, measured

OURS = ("win_tiny", "lgvit_tiny")
RETINANET = ("head_kind=anchors", "samples=1200", "frozen_stages=0", "lr=1.5e-4", "head_lr_scale=6")  # 0.1.0's default


def trained(data, runs, name, model, *flags):
    out = runs / "-".join(map(str, (name, model, *flags)))
    result, seconds, _ = measured("train", data / name, "--out", out, "--model", model, *flags)
    scores = {key: round(value, 2) for key, value in result.items() if isinstance(value, int | float)}
    print(f"{name}, {model}: {seconds / 60:.1f} minutes, {scores}", flush=True)
    return result | {"minutes": seconds / 60}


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


def classifiers(targets, data, runs, models):
    def top1(name, model):
        return fmean(trained(data, runs, name, model, "--epochs", 3, "--seed", seed)["top1"] for seed in (0, 1))

    for name in ("clothing", "trash"):
        swin = top1(name, "swin_tiny")
        for model in models:
            targets.check(f"{name}, {model}", top1(name, model), ">=", swin)


def options(targets, data, runs, models):
    for model in models:
        option = {"win_tiny": "pos=rpe", "lgvit_tiny": "blocks=local,window"}[model]
        result = trained(data, runs, "trash", model, "--epochs", 1, "--set", option)
        targets.check(f"trash, {model} with {option}", result["top1"], ">=", 80)


def camvid(targets, data, runs, models):
    for model in models:
        targets.check(f"camvid, {model}", trained(data, runs, "camvid", model)["miou"], ">=", 64)


def vessels(targets, data, runs, models):
    for model in models:
        _, vessel = trained(data, runs, "vessels", model)["per_class"].values()
        targets.check(f"vessels, {model}, the vessels' IoU", vessel["iou"], ">=", 66.7)


def pedestrians(targets, data, runs, models):
    floors = {"detect": {"box_ap": 66}, "instances": {"box_ap": 66, "mask_ap": 54}}
    for model in models:
        for task, wanted in floors.items():
            result = trained(data, runs, "pedestrians", model, "--task", task)
            for key, floor in wanted.items():
                targets.check(f"pedestrians, {model}, {task}, {key}", result[key], ">=", floor)
        quick = trained(data, runs, "pedestrians", model, "--minutes", round(result["minutes"] / 5, 1))
        targets.check(f"pedestrians, {model}, in a fifth of the time, box_ap", quick["box_ap"], ">=", 58)


def cells(targets, data, runs, models):
    for model in models:
        retinanet = trained(data, runs, "cells", model, *(f"--set={value}" for value in RETINANET))
        for what, flags in (
            ("the default", ()),
            ("a quarter of the time", ("--minutes", round(retinanet["minutes"] / 4))),
        ):
            result = trained(data, runs, "cells", model, *flags)
            targets.check(f"cells, {model}, {what}", result["box_ap"], ">=", retinanet["box_ap"])


def aerial(targets, data, runs, models):
    for model in models:
        cars = trained(data, runs, "aerial", model)["per_class"]["car"]
        targets.check(f"aerial, {model}, the cars' AP50", cars["box_ap50"], ">=", 80)


if __name__ == "__main__":
    every = pretrained, int8, classifiers, options, camvid, vessels, pedestrians, cells, aerial
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", choices=OURS, default=OURS)
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    with Targets() as targets:
        for name in arguments.only:
            parts[name](targets, arguments.data, arguments.runs, arguments.models)
