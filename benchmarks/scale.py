"""Many images, a COCO-sized label file and a very large image, all generated. Linux only."""

import argparse
import io
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image

import transom
from benchmarks.common import Targets, command, measured
from transom.api.predicting.predict import DEMO_PHOTO
from transom.api.sources import blank_network
from transom.models.folder import write_folder
from transom.models.spec import ModelSpec, Preprocessing


def jpeg(width, height):
    Image.open(DEMO_PHOTO).resize((width, height)).save(buffer := io.BytesIO(), "JPEG", quality=30)
    return buffer.getvalue()


def start_training(data, out, *flags):
    """Seconds until the first step, and the gigabytes that the main process and each worker then have to themselves."""
    start = time.perf_counter()
    with subprocess.Popen(
        command("train", data, "--out", out, "--from-scratch", *flags), stderr=subprocess.PIPE
    ) as process:
        next(line for line in process.stderr if b"steps of" in line)
        seconds, main = time.perf_counter() - start, psutil.Process(process.pid)
        time.sleep(15)
        family = [main, *main.children()]
        memory = [each.memory_full_info().uss / 1e9 for each in family]
        for each in family:
            each.kill()
    return seconds, memory


def many_images(targets, root):
    content, results = jpeg(32, 32), []
    for count in (10_000, 100_000):
        for index in range(count):
            (folder := root / f"{count}/{'val' if index % 50 == 0 else 'train'}/{index // 50 % 10}").mkdir(
                parents=True, exist_ok=True
            )
            (folder / f"{index}.jpg").write_bytes(content)
        results.append(start_training(root / str(count), root / f"run-{count}", "--image-size", 32, "--batch-size", 16))
        print(f"{count} images: first step after {results[-1][0]:.1f} s, with {results[-1][1][0]:.2f} GB")
    targets.check("start-up time for ten times the images", results[1][0] / results[0][0], "<=", 10)
    targets.check("memory for ten times the images", results[1][1][0] / results[0][1][0], "<=", 1.2)


def write_coco(root, split, images, objects):
    generator, content = np.random.default_rng(0), jpeg(640, 480)
    (root / split).mkdir(parents=True)
    for index in range(images):
        (root / split / f"{index}.jpg").write_bytes(content)
    turn = np.linspace(0, 2 * np.pi, 24, endpoint=False)  # about as many corners as COCO's outlines have
    ring = np.stack([np.cos(turn), np.sin(turn)], 1) * 40 + 40
    shapes = [
        {"bbox": [*at.tolist(), 80, 80], "segmentation": [(ring + at).round(2).ravel().tolist()]}
        for at in generator.integers(0, 400, (999, 2))
    ]
    document = {
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480} for i in range(images)],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(80)],
        "annotations": [
            {"id": i, "image_id": i % images, "category_id": i % 80, "area": 5000, **shapes[i % 999]}
            for i in range(objects)
        ],
    }
    (root / f"instances_{split}.json").write_text(json.dumps(document))


def coco_size(targets, root):
    write_coco(root / "coco", "train", 118_000, 860_000)
    write_coco(root / "coco", "val", 5000, 36_000)
    gigabytes = (root / "coco/instances_train.json").stat().st_size / 1e9
    seconds, (main, *workers) = start_training(root / "coco", root / "run-coco", "--workers", 2, "--batch-size", 2)
    targets.check(
        f"seconds to start on a {gigabytes:.2f} GB label file (main process {main:.2f} GB)", seconds, "<=", 120
    )
    targets.check("GB that a loader worker has to itself", max(workers), "<=", gigabytes / 2)


def large_image(targets, root):
    spec = ModelSpec(
        architecture="lgvit_tiny", task="segment", classes=[str(i) for i in range(150)], head={"head_width": 64}
    )
    spec.preprocessing = Preprocessing(size=None, tile=640, interpolation="bilinear")
    write_folder(root / "model", spec, blank_network(spec)[1].state_dict())
    for name, size in (("small", (1265, 949)), ("large", (4000, 3000))):
        (root / f"{name}.jpg").write_bytes(jpeg(*size))
    _, _, peak = measured("predict", root / "model", root / "large.jpg", "--out", root / "out", "--device", "cpu")
    targets.check("GB for 3000x4000 pixels and 150 classes", peak, "<=", 4)
    model, seconds = transom.load(root / "model", device="cpu"), {}
    for name in ("small", "small", "large"):
        start = time.perf_counter()
        model.predict(root / f"{name}.jpg")
        seconds[name] = time.perf_counter() - start
    targets.check(
        f"time over a tenth of the pixels ({seconds['large']:.0f} s, {torch.get_num_threads()} threads)",
        seconds["large"] / seconds["small"],
        "<=",
        12,
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (many_images, coco_size, large_image)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    with Targets() as targets, tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().only:
            parts[name](targets, Path(scratch))
