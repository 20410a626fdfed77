"""How many trained photos a model knows again once they are changed and renamed, and how many new ones it mistakes."""

import argparse
import random
import tempfile
from pathlib import Path

import av
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.common import Targets
from transom.data.dataset import DataSet, Sample
from transom.data.media.scan import identities_of
from transom.data.splits.memory import Memory
from transom.data.splits.split import Split
from transom.data.splits.unseen import seen_by_any

SETS = {
    "clothing": "clothing/train",
    "trash": "trash/train",
    "cells": "cells",
    "cards": "cards",
    "tiles": "tiles/train",
    "camvid": "camvid/images/train",
    "vessels": "vessels/images",
}
CHANGES = {
    "JPEG at 50": (lambda photo: photo, 50),
    "turned": (lambda photo: photo.transpose(Image.ROTATE_90), 85),
    "mirrored": (ImageOps.mirror, 85),
    "halved": (lambda photo: photo.reduce(2), 85),
    "brighter": (lambda photo: ImageEnhance.Brightness(photo).enhance(1.1), 85),
}


def frames_of(video, folder):
    folder.mkdir()
    with av.open(video) as frames:
        for number, frame in enumerate(frames.decode(video=0)):
            frame.to_image().save(folder / f"{number}.jpg", quality=92)
    return folder


def known(files, memory):
    """The share of `files` that count as trained on."""
    samples = [Sample(str(file), label=0) for file in files]
    data = DataSet(Path(), "classes", "", ["photo"], {"train": samples})
    return 100 * seen_by_any(Split(data, {"train": identities_of(samples)}, [memory]))[0].mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of real data sets")
    root = parser.parse_args().data
    with Targets() as targets, tempfile.TemporaryDirectory() as scratch:
        for name, folder in (SETS | {"street": frames_of(root / "street/street.mp4", Path(scratch, "street"))}).items():
            files = sorted(file for file in (root / folder).rglob("*") if file.suffix in (".jpg", ".png"))
            files = random.Random(0).sample(files, min(120, len(files)))
            if name == "street":  # a frame next to a trained one is no new photo
                files.sort(key=lambda file: int(file.stem))
            old, new = files[: len(files) // 2], files[len(files) // 2 :]
            trained = identities_of([Sample(str(file)) for file in old])
            memory = Memory(**Memory().after(trained, trained[:0]))
            targets.check(f"{name}: % of {len(new)} new photos taken for trained", known(new, memory), "<=", 10)
            for what, (change, quality) in CHANGES.items():
                copies = [Path(scratch, f"{number}-copy.jpg") for number in range(len(old))]
                for file, copy in zip(old, copies, strict=True):
                    change(Image.open(file).convert("RGB")).save(copy, quality=quality)
                if what == "brighter":
                    print(f"{name}, {what}: % known: {known(copies, memory):.2f}")
                else:
                    targets.check(f"{name}, {what}: % known", known(copies, memory), ">=", 99)
