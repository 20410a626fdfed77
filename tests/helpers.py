"""Small generated data sets and models."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import transom

ROOT = Path(__file__).parents[1]
SHARED = Path(os.environ.get("TRANSOM_TEST_DATA", ROOT.parent / "shared" / "data"))
needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason="set TRANSOM_TEST_DATA to the real data sets")
needs_any_name = pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such file names")
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork, and sends no SIGTERM")
needs_torchrun = pytest.mark.skipif(sys.platform == "win32", reason="torchrun needs libuv, which that PyTorch lacks")

TINY = {"embed_dim": 32, "depths": [2, 1, 1, 1]}
COLOURS = {"blue": (40, 40, 220), "green": (40, 200, 40), "red": (220, 40, 40)}


def tiny(name, **options):
    """A small backbone whose every parameter matters: the usual initial values hide mistakes."""
    torch.manual_seed(0)
    model = transom.create_model(name, **TINY | options).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else parameter[0].numel() ** -0.5))
    return model


def noise(height=40, width=48, seed=0, colour=(128, 128, 128)):
    pixels = np.random.default_rng(seed).normal(colour, 25, (height, width, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def save(path, pixels, orientation=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(path, **options)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return path


def portable(message):
    """With the slashes and the quotes of POSIX, whatever the system."""
    return str(message).replace(os.sep, "/").replace('"', "'") if os.name == "nt" else str(message)


def class_folders(root, counts=(("train", 6), ("val", 3)), names=tuple(COLOURS)):
    for number, (split, count) in enumerate(counts):
        for label, (name, colour) in enumerate(zip(names, COLOURS.values(), strict=False)):
            for index in range(count):
                save(root / split / name / f"{index}.png", noise(seed=[number, label, index], colour=colour))
    return root


def scene(seed, height=64, width=80):
    """An image with a red box and a green one, its mask, and each object's class and corners."""
    generator = np.random.default_rng(seed)
    pixels, mask, objects = noise(height, width, seed), np.zeros((height, width), np.uint8), []
    for label, name in enumerate(("red", "green")):
        x, y = int(generator.integers(0, 10)) + label * width // 2, int(generator.integers(0, height - 36))
        box = (x, y, x + int(generator.integers(22, 30)), y + int(generator.integers(24, 36)))
        pixels[box[1] : box[3], box[0] : box[2]] = COLOURS[name]
        mask[box[1] : box[3], box[0] : box[2]] = label + 1
        objects.append((label, box))
    return pixels, mask, objects


def mask_folders(root, counts=(("train", 6), ("val", 3)), encode=lambda mask: mask, classes="ground\nred\ngreen"):
    for number, (split, count) in enumerate(counts):
        for index in range(count):
            pixels, mask, _ = scene([number, index])
            save(root / "images" / split / f"{index}.png", pixels)
            save(root / "masks" / split / f"{index}.png", encode(mask))
    if classes:
        write(root / "classes.txt", classes)
    return root


def coco_document(root, split, count, masks=True, ids=(1, 2), empty=()):
    document = {"images": [], "annotations": []}
    document["categories"] = [{"id": id, "name": name} for id, name in zip(ids, ("red", "green"), strict=True)]
    for index in range(count):
        pixels, _, objects = scene([len(split), index])
        save(root / split / f"{index}.png", pixels)
        document["images"].append({"id": 100 + index, "file_name": f"{index}.png", "height": 64, "width": 80})
        for label, (x0, y0, x1, y1) in [] if index in empty else objects:
            entry = {"id": len(document["annotations"]) + 1, "image_id": 100 + index, "category_id": ids[label]}
            entry |= {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
            document["annotations"].append(
                entry | {"segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]] if masks else []}
            )
    return document


def coco_set(root, edit=lambda document, split: None, counts=(("train", 6), ("val", 3)), **options):
    for split, count in counts:
        document = coco_document(root, split, count, **options)
        edit(document, split)
        write(root / "annotations" / f"instances_{split}.json", document)
    return root


def tags_of(index):
    return [label for label in range(3) if index >> label & 1]


def striped_set(root):
    """An image has a stripe of each colour that its number has a bit for. They are given as boxes."""
    for split, count in (("train", 24), ("val", 8)):
        document = {
            "images": [],
            "annotations": [],
            "categories": [{"id": i, "name": n} for i, n in enumerate(COLOURS)],
        }
        for index in range(count):
            pixels = noise(48, 48, seed=[count, index])
            for label in tags_of(index):
                pixels[16 * label : 16 * label + 16] = list(COLOURS.values())[label]
                box = {"image_id": index, "category_id": label, "bbox": [0, 16 * label, 48, 16]}
                document["annotations"].append(box | {"id": len(document["annotations"])})
            save(root / split / f"{index}.png", pixels)
            document["images"].append({"id": index, "file_name": f"{index}.png", "height": 48, "width": 48})
        write(root / "annotations" / f"instances_{split}.json", document)
    return root


def train_tiny(data, out, model="win_tiny", image_size=32, epochs=1, batch_size=4, seed=None, **values):
    flags = {"model": model, "image_size": image_size, "epochs": epochs, "batch_size": batch_size, "seed": seed}
    return transom.train(data, out, from_scratch=True, set=TINY | values, **flags)


def train_command(data, out, ranks=0, from_scratch=True, **values):
    """The shell's form of `train_tiny`, under torchrun if `ranks`."""
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks else []
    values = (
        TINY
        | {"model": "win_tiny", "image_size": 32, "epochs": 1, "batch_size": 4, "threads": 1, "device": "cpu"}
        | values
    )
    sets = [word for key, value in values.items() for word in ("--set", f"{key}={json.dumps(value)}")]
    return [
        sys.executable,
        *launcher,
        "-m",
        "transom",
        "train",
        str(data),
        "--out",
        str(out),
        *(["--from-scratch"] if from_scratch else []),
        "--json",
        *sets,
    ]


def run(command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=600, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def weights(folder):
    from safetensors.torch import load_file

    return load_file(folder / "model.safetensors")


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def fields_of(prediction):
    """Those that the manual names."""
    names = ("labels", "scores", "unsure", "ids", "boxes", "masks")
    return {name: getattr(prediction, name) for name in names if hasattr(prediction, name)}
