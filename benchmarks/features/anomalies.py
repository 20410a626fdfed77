"""The anomaly task under default settings: its scores, its training time, and its cost as the data grows."""

import argparse
import random
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import transom
from benchmarks.common import Targets, measured

OPTIONAL = ("resnet", "growth")
RESNET = "resnet50.a1_in1k"


def copied(paths, folder):
    folder.mkdir(parents=True)
    for path in paths:
        shutil.copy(path, folder)
    return folder


def solar_cells(elpv, folder):
    """Monocrystalline cells that are surely good or surely defective, in MVTec's layout."""
    rows = [line.split() for line in (elpv / "labels.csv").read_text().splitlines()]
    random.Random(0).shuffle(rows)
    good, bad = ([elpv / name for name, p, kind in rows if kind == "mono" and float(p) == wanted] for wanted in (0, 1))
    for name, paths in {"train/good": good[:100], "test/good": good[100:160], "test/bad": bad[:60]}.items():
        copied(paths, folder / name)
    return folder


def trial(data, run, *flags):
    _, seconds, _ = measured("train", data, "--out", run, *flags)
    scores = transom.evaluate(run, data)
    shown = {key: round(scores[key], 1) for key in ("auroc", "pixel_auroc", "recall", "false_alarms") if key in scores}
    print(run.name, shown, f"interval {scores['interval']}, trained in {seconds:.0f} s", flush=True)
    return scores, seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tiles and photos")
    parser.add_argument("--elpv", type=Path, help="the folder with labels.csv of the ELPV solar cells")
    parser.add_argument("--skip", nargs="+", default=[], choices=OPTIONAL)
    arguments = parser.parse_args()
    with Targets() as targets, TemporaryDirectory() as name:
        scratch, tiles = Path(name), arguments.data / "tiles"
        scores, seconds = trial(tiles, scratch / "tiles")
        targets.check("tiles, image AUROC", scores["auroc"], ">=", 85)
        targets.check("tiles, % false alarms", scores["false_alarms"], "<=", 10)
        targets.check("tiles, seconds to train", seconds, "<=", 120)
        if arguments.elpv:
            solar, _ = trial(solar_cells(arguments.elpv, scratch / "cells"), scratch / "solar")
            targets.check("solar cells, image AUROC", solar["auroc"], ">=", 96)
        if "resnet" not in arguments.skip:
            other, _ = trial(tiles, scratch / "resnet", "--model", RESNET)
            targets.check("tiles, AUROC above ResNet-50's", scores["auroc"] - other["auroc"], ">=", 0)
        if "growth" not in arguments.skip:
            photos = copied(sorted((arguments.data / "photos").rglob("*.jpg"))[:1000], scratch / "photos")
            _, seconds, _ = measured("train", photos, "--out", scratch / "many", "--task", "anomaly")
            few = scratch / "few"
            for kind in ("good", "crack"):
                copied(sorted((tiles / "test" / kind).iterdir())[:4], few / kind)
            first, second = transom.compare([scratch / "tiles", scratch / "many"], few)["models"]
            print(f"1,000 images trained in {seconds:.0f} s")
            for key, most in (("megabytes", 1), ("ms", 1.15)):
                targets.check(f"{key} from 1,000 images, over that from 100", second[key] / first[key], "<=", most)
