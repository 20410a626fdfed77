"""The time to read 100,000 images in several layouts, and labels of COCO's size, against another version."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

from benchmarks.common import Targets
from benchmarks.scale import jpeg, write_coco

READ = """
import json, resource, sys, time
from transom.data.loading import load_for_training
start = time.process_time()
load_for_training(sys.argv[1], thorough=sys.argv[2] == "check")
print(json.dumps([time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6]))
"""


def read(data, verb="train", source=None):
    """CPU seconds and peak gigabytes, in a new process."""
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    done = subprocess.run([sys.executable, "-c", READ, data, verb], env=environment, capture_output=True, check=True)
    return json.loads(done.stdout)


def write_images(root, count, template):
    """Their bytes differ, so that none is a copy. Yields each one's path, split and class."""
    content = jpeg(32, 32)
    for index in range(count):
        split, label = "val" if index % 50 == 0 else "train", f"class{index // 50 % 10}"
        path = root / template.format(split=split, label=label, name=f"photo_{index}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content[:-2] + str(index).encode() + content[-2:])
        yield path, split, label


def class_folders(root, count):
    list(write_images(root, count, "{split}/{label}/{name}.jpg"))


def no_split(root, count):
    list(write_images(root, count, "{label}/{name}.jpg"))


def table(root, count):
    rows = [f"{path.name},{label},{split}\n" for path, split, label in write_images(root, count, "images/{name}.jpg")]
    (root / "labels.csv").write_text("file,label,split\n" + "".join(rows))


def yolo(root, count):
    for path, split, _ in write_images(root, count, "images/{split}/{name}.jpg"):
        (root / "labels" / split).mkdir(parents=True, exist_ok=True)
        (root / "labels" / split / f"{path.stem}.txt").write_text("0 0.5 0.5 0.2 0.2\n1 0.3 0.3 0.2 0.1\n")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [a, b]")


def coco(root, count):
    write_coco(root, "train", int(1.18 * count), int(8.6 * count))
    write_coco(root, "val", count // 20, int(0.36 * count))


def large_masks(root):
    for index in range(6):
        mask = Image.new("RGB", (8000, 6000))
        for place, colour in enumerate(("red", "lime", "blue")):
            ImageDraw.Draw(mask).ellipse((2500 * place, 500 * index, 2500 * place + 2000, 3000 + 500 * index), colour)
        for folder in ("images", "masks"):
            (root / folder).mkdir(parents=True, exist_ok=True)
            mask.save(root / folder / f"{index}.png", compress_level=1)


if __name__ == "__main__":
    layouts = {layout.__name__: layout for layout in (class_folders, no_split, table, yolo, coco)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="SRC", help="the src folder of the version to compare with")
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--only", nargs="+", choices=[*layouts, "large_masks"], default=[*layouts, "large_masks"])
    options = parser.parse_args()
    with Targets() as targets:
        for name in options.only:
            with tempfile.TemporaryDirectory() as root:
                if name == "large_masks":
                    large_masks(Path(root))
                    targets.check("GB to check six colour masks of 48 megapixels", read(root, "check")[1], "<=", 2)
                    continue
                layouts[name](Path(root), options.images)
                seconds, gigabytes = read(root)
                print(f"{name}: {seconds:.1f} CPU seconds, {gigabytes:.2f} GB")
                if options.against:
                    before, _ = read(root, source=options.against)
                    targets.check(f"{name}: time over the other version's {before:.1f} s", seconds / before, "<=", 1)
