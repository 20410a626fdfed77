"""Every task's whole path on a real card. `make gpu` runs these."""

import pytest
import torch

import transom
from tests.engine.helpers import interrupt, random_swin
from tests.helpers import TINY, class_folders, coco_set, mask_folders, train_tiny, weights, write
from transom.files import read_json
from transom.tasks.task import parts_of

pytestmark = pytest.mark.gpu


def tag_table(root):
    images = sorted(class_folders(root / "images", [("", 8)]).rglob("*.png"))
    rows = [f"{path.relative_to(root)},{path.parent.name}{';odd' * (n % 2)}" for n, path in enumerate(images)]
    return write(root / "labels.csv", "\n".join(["file,labels", *rows])).parent


DATA = {"classify": class_folders, "tag": tag_table, "segment": mask_folders, "detect": coco_set, "instances": coco_set}


@pytest.mark.parametrize("task", DATA)
@pytest.mark.parametrize("model, precision", [("win_tiny", "auto"), ("lgvit_tiny", "fp16")])
def test_train_resume_evaluate_and_export(task, model, precision, tmp_path, monkeypatch):
    data, out, key = DATA[task](tmp_path / "data"), tmp_path / "run", parts_of(task).evaluator.score_key
    values = {"model": model, "task": task, "image_size": 64, "epochs": 4, "precision": precision, "device": "cuda"}
    interrupt(monkeypatch, 3, data, out, ema=0.9, **values)
    result = train_tiny(data, out, ema=0.9, **values)
    assert result["resumed_from"] == 3
    assert read_json(out / "run.json")["machine"]["device"] == torch.cuda.get_device_name()
    assert all(x.isfinite().all() for x in weights(out / "last").values())
    for device in ("cuda", "cpu"):
        assert transom.evaluate(out, data, device=device, precision="fp32")[key] == pytest.approx(result[key], abs=2)
    transom.export(out, tmp_path / "model.onnx")
    assert transom.evaluate(tmp_path / "model.onnx", data, device="cpu")[key] == pytest.approx(result[key], abs=2)


def test_cached_features_and_the_last_card(tmp_path):
    device = f"cuda:{torch.cuda.device_count() - 1}"
    torch.cuda.reset_peak_memory_stats(device)
    assert (
        train_tiny(class_folders(tmp_path / "data"), tmp_path / "run", epochs=6, frozen_stages=3, device=device)["top1"]
        > 85
    )
    assert torch.cuda.max_memory_allocated(device) > sum(x.nbytes for x in weights(tmp_path / "run/last").values())


@pytest.mark.parametrize("model", ["win_tiny", "lgvit_tiny"])
def test_graft(model, tmp_path):
    swin, photos = random_swin(tmp_path / "swin.safetensors"), class_folders(tmp_path / "photos")
    values = TINY | {"steps": 4, "image_size": 64}
    assert transom.graft(swin, model, photos, tmp_path / "out", set=values, device="cuda")["kl"] < 0.1
