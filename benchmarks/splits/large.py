"""The time from `train` to its plan on many images with no split, against another version, and where the copies go."""

import argparse
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from PIL import Image, ImageStat

from benchmarks.common import Targets, command
from transom.data.loading import load_for_training

_COPY_EVERY = 50


def write_crops(root, photos, count, side):
    """Random crops of `photos`, in ten classes. Some have a copy, turned and saved again under another name."""
    generator, files = random.Random(0), sorted(photos.rglob("*.jpg"))
    for label in range(10):
        (root / f"class{label}").mkdir(parents=True)
    each, opened = -(-count // len(files)), None
    for index in range(count):
        if index % each == 0:
            opened = Image.open(files[index // each]).convert("RGB")
        width, height = (generator.randint(length // 4, length // 2) for length in opened.size)
        x, y = generator.randint(0, opened.width - width), generator.randint(0, opened.height - height)
        crop = opened.resize((side, side), Image.Resampling.BILINEAR, (x, y, x + width, y + height))
        crop.save(root / f"class{index % 10}" / f"photo-{generator.getrandbits(48):x}-{index}.jpg", quality=85)
        if index % _COPY_EVERY == 0:
            crop.transpose(Image.ROTATE_90).save(root / f"class{index % 10}" / f"copy-{index}.jpg", quality=70)


def seconds_to_start(data, source=None):
    """Until the line that announces the steps: by the clock, and of the CPU."""
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    with tempfile.TemporaryDirectory() as out:
        start, arguments = time.perf_counter(), command("train", data, "--out", out, "--from-scratch")
        with subprocess.Popen(arguments, stderr=subprocess.PIPE, env=environment) as process:
            next(line for line in process.stderr if b"steps of" in line)
            seconds = time.perf_counter() - start, sum(psutil.Process(process.pid).cpu_times()[:2])
            process.kill()
    return seconds


def parted_copies(data):
    """The pairs with an image in validation, and the contrast of each that has its other image in training."""
    splits = load_for_training(data).splits
    train, val = (
        {int(Path(s.file).stem.rpartition("-")[2]): s.file for s in splits[name]} for name in ("train", "val")
    )
    pairs = [number for number in val if number % _COPY_EVERY == 0]
    return pairs, [ImageStat.Stat(Image.open(val[n]).convert("L")).stddev[0] for n in pairs if n in train]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos to cut the images from")
    parser.add_argument("--against", required=True, metavar="SRC", help="the src folder of the version to compare with")
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--keep", type=Path, help="a folder for the images, to use them again")
    options = parser.parse_args()
    with Targets() as targets, tempfile.TemporaryDirectory() as scratch:
        data = options.keep or Path(scratch, "data")
        if not data.exists():
            write_crops(data, options.photos, options.images, options.side)
        pairs, contrasts = parted_copies(data)
        print(f"pairs of copies in validation: {len(pairs)}. The contrast of those that were parted: {contrasts}")
        targets.check("pairs that were parted", len(contrasts), "<=", 0)
        (now, cpu), (before, cpu_before) = seconds_to_start(data), seconds_to_start(data, options.against)
        print(f"CPU seconds: {cpu:.1f}, and {cpu_before:.1f} for the other version")
        targets.check(f"{now:.1f} s over the other version's {before:.1f} s", now / before, "<=", 1.5)
