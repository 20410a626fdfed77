"""A rare class, under default settings: `tiles` as good and bad, with five bad images to train on.

Each seed draws its five from the defective images. Only the final score sees the others, and the good test images.
"""

import argparse
import random
import shutil
import tempfile
from pathlib import Path
from statistics import fmean

import transom
from benchmarks.common import Targets

BAD_IMAGES = 5


def two_classes(tiles, folder, seed):
    """Make `folder`/given for training, and `folder`/unseen."""
    bad = sorted(path for path in tiles.glob("test/*/*") if path.parent.name != "good")
    random.Random(seed).shuffle(bad)
    parts = {
        "given/good": tiles.glob("train/good/*"),
        "given/bad": bad[:BAD_IMAGES],
        "unseen/good": tiles.glob("test/good/*"),
        "unseen/bad": bad[BAD_IMAGES:],
    }
    for name, paths in parts.items():
        (folder / name).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, folder / name / f"{path.parent.name}-{path.name}")


def trial(tiles, seed):
    with tempfile.TemporaryDirectory() as name:
        two_classes(tiles, folder := Path(name), seed)
        transom.train(folder / "given", folder / "run")
        scores = transom.evaluate(folder / "run", folder / "unseen")
    caught, false_alarms = scores["per_class"]["bad"]["top1"], 100 - scores["per_class"]["good"]["top1"]
    print(f"seed {seed}: {caught:.1f}% caught, {false_alarms:.1f}% false alarms, AUROC {scores['auroc']:.1f}")
    return caught, false_alarms


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tiles")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    caught, false_alarms = zip(*(trial(arguments.data / "tiles", seed) for seed in arguments.seeds), strict=True)
    with Targets() as targets:
        targets.check("tiles, % of the other defects that are caught", fmean(caught), ">=", 50)
        targets.check("tiles, % of the good images that are flagged", fmean(false_alarms), "<=", 20)
