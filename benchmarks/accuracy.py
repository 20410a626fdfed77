"""Accuracy of the pretrained weights and of the default recipes.

DATA holds imagenet-val, trash, camvid and pedestrians, as docs/figures.md describes them.
"""

import argparse
from pathlib import Path

from benchmarks.common import Targets, measured

OURS = ("win_tiny", "lgvit_tiny")


def trained(data, runs, name, model, *flags):
    result, seconds, _ = measured("train", data / name, "--out", runs / f"{name}-{model}", "--model", model, *flags)
    scores = {key: round(value, 2) for key, value in result.items() if isinstance(value, int | float)}
    print(f"{name}, {model}: {seconds / 60:.1f} minutes, {scores}", flush=True)
    return result


def pretrained(targets, data, runs, models):
    swin = measured("eval", "swin_tiny", data / "imagenet-val")[0]["top1"]
    print(f"imagenet-val, swin_tiny: {swin:.2f}")
    for model in models:
        targets.check(
            f"imagenet-val, {model}", measured("eval", model, data / "imagenet-val")[0]["top1"], ">=", swin - 1.5
        )


def int8(targets, data, runs, models):
    for model in models:
        print(measured("export", model, "--out", file := runs / f"{model}-int8.onnx", "--int8")[:2])
        exact, quantised = (measured("eval", each, data / "imagenet-val")[0]["top1"] for each in (model, file))
        targets.check(f"imagenet-val, {model} in int8", quantised, ">=", exact - 1)


def trash(targets, data, runs, models):
    swin = trained(data, runs, "trash", "swin_tiny", "--epochs", 3)["top1"]
    for model in models:
        targets.check(
            f"trash, {model}", trained(data, runs, "trash", model, "--epochs", 3)["top1"], ">=", max(89, swin - 1.5)
        )


def camvid(targets, data, runs, models):
    for model in models:
        targets.check(f"camvid, {model}", trained(data, runs, "camvid", model)["miou"], ">=", 60)


def pedestrians(targets, data, runs, models):
    plans = {"win_tiny": ("instances", {"box_ap": 54, "mask_ap": 43}), "lgvit_tiny": ("detect", {"box_ap": 45})}
    for model in models:
        task, floors = plans[model]
        result = trained(data, runs, "pedestrians", model, "--task", task)
        for key, floor in floors.items():
            targets.check(f"pedestrians, {model}, {key}", result[key], ">=", floor)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pretrained, int8, trash, camvid, pedestrians)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--models", nargs="+", choices=OURS, default=OURS)
    parser.add_argument("--runs", type=Path, default=Path("runs/benchmarks"))
    arguments = parser.parse_args()
    with Targets() as targets:
        for name in arguments.only:
            parts[name](targets, arguments.data, arguments.runs, arguments.models)
