"""Fit the head that the default detectors start from, on frozen features of both backbones in turn.

python tools/pretrain_head.py COCO_SAMPLE OUT

The same command resumes. To ship the result, copy OUT/head.safetensors over `anchor_free/coco.safetensors`.
"""

import argparse
import json
from pathlib import Path

from safetensors.torch import save

import transom
from transom.cli.memory import keep_freed_memory
from transom.files import write_atomically
from transom.models.folder import read_spec, read_weights
from transom.tasks.detect.anchor_free.pretrained import HEAD_KEY, HEAD_VERSION

SETTINGS = {
    "head_kind": "anchor_free",
    "head_width": 96,
    "head_convs": 2,
    "refine_sides": False,
    "name_boxes": False,
    "probe_images": 0,
    "regions": 96,
    "frozen_stages": 4,
    "cached_epochs": 1,
    "evaluations": 1,
    "batch_size": 8,
    "head_lr_scale": 1,
    "head_optimizer": "adamw",
    "warmup_share": 0.04,
    "clip": 10,
    "image_size": 256,
    "long_side": 352,
    "scale_range": [0.9, 1],
    "drop_path_rate": 0,
}
# Both backbones follow Swin, so one head serves them. Each round has its own flips and colours.
ROUNDS = [
    ("lgvit_tiny", {"epochs": 4, "lr": 2e-3, "seed": 0}),
    ("win_tiny", {"epochs": 4, "lr": 1.5e-3, "seed": 1}),
    ("win_tiny", {"epochs": 2, "lr": 1e-3, "seed": 2}),
]


def write_head(path, tensors, classes, command):
    """Store all of a detector's `tensors` but its backbone's, in half precision."""
    head = {name: x.half().contiguous() for name, x in tensors.items() if not name.startswith("backbone.")}
    about = {"version": HEAD_VERSION, "classes": list(classes), "command": command}
    write_atomically(path, save(head, metadata={HEAD_KEY: json.dumps(about)}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments, head = parser.parse_args(), None
    keep_freed_memory()
    for number, (model, values) in enumerate(ROUNDS, 1):
        run, settings = arguments.out / f"round-{number}", SETTINGS | values | {"head_weights": head and str(head)}
        head = arguments.out / ("head.safetensors" if number == len(ROUNDS) else f"head-{number}.safetensors")
        if not head.exists():
            scores = transom.train(arguments.data, run, model=model, task="instances", set=settings)
            print(f"round {number}, {model}: box AP {scores['box_ap']:.1f}")
            command = f"python tools/pretrain_head.py {arguments.data.name} OUT"
            write_head(head, read_weights(run / "last"), read_spec(run / "last").classes, command)
