"""Folders from one system, used on another: `write DIR` on the first, and then `check DIR` on the second."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

import transom
from tests.engine.helpers import interrupt
from tests.helpers import class_folders, coco_set, mask_folders, train_tiny
from transom.files import read_json, write_json

MAKERS = {"classify": class_folders, "segment": mask_folders, "instances": coco_set}
VALUES = {"image_size": 64, "epochs": 3, "device": "cpu", "precision": "fp32"}
MODELS = {"classify": "lgvit_tiny", "segment": "win_tiny", "instances": "lgvit_tiny"}


@torch.no_grad()
def answers(root):
    """The finished model's features for a pattern, and its score."""
    model = transom.load(root / "finished", device="cpu", precision="fp32")
    scores = transom.evaluate(root / "finished", root / "data", device="cpu", precision="fp32")
    pattern = torch.arange(3 * 70 * 90).remainder(251).view(3, 70, 90).byte()
    return [*model.embed([pattern])[0].tolist(), scores[scores["metric"]] / 100, scores["images"]]


def write(folder):
    shutil.rmtree(folder, ignore_errors=True)
    for task, make in MAKERS.items():
        root = folder / task
        train_tiny(data := make(root / "data"), root / "finished", MODELS[task], **VALUES)
        interrupt(pytest.MonkeyPatch(), 2, data, root / "stopped", model=MODELS[task], **VALUES)
        write_json(root / "answers.json", answers(root))


def check(folder):
    for task in MAKERS:
        root = folder / task
        assert answers(root) == pytest.approx(read_json(root / "answers.json"), abs=1e-3), task
        finished, resumed = (
            train_tiny(root / "data", root / name, MODELS[task], **VALUES) for name in ("finished", "stopped")
        )
        assert (finished["resumed_from"], resumed["resumed_from"]) == (finished["steps"], 2), task
        print(f"{task}: the same answers on {sys.platform}, and the stopped run resumed")


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
