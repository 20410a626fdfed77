"""Every task and every verb on a real card. `make gpu` runs these."""

import pytest
import torch

import transom
from tests.devices.verbs import DATA, ON_CPU, compare_shrink_and_explain, track
from tests.engine.helpers import interrupt, random_swin
from tests.helpers import COLOURS, TINY, class_folders, scene, train_tiny, weights
from tests.label.working import REGIONS, box_label, colour_label, coloured_photos, labelling, scene_photos, stroke_label
from tests.serve.running import picture, post, serving
from transom.files import read_json
from transom.tasks.task import parts_of

pytestmark = pytest.mark.gpu
TRAINED_BY_STEPS = [task for task in DATA if task != "anomaly"]


@pytest.mark.parametrize("task", TRAINED_BY_STEPS)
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


@pytest.mark.parametrize("task", DATA)
def test_a_timed_run_from_pretrained_weights_with_workers(task, tmp_path):
    data, run = DATA[task](tmp_path / "data"), tmp_path / "run"
    transom.train(data, run, task=task, image_size=64, minutes=0.25, device="cuda", set={"workers": 2})
    on_card, on_cpu = transom.evaluate(run, data, device="cuda"), transom.evaluate(run, data, **ON_CPU)
    assert on_card[on_card["metric"]] == pytest.approx(on_cpu[on_cpu["metric"]], abs=5)


@pytest.mark.parametrize("task", TRAINED_BY_STEPS)
def test_compare_shrink_explain_and_track(task, trained, tmp_path):
    data, run, _ = trained(task)
    compare_shrink_and_explain(data, run, tmp_path)
    if task in ("detect", "instances"):
        track(run, tmp_path)


def test_serve_and_embed(trained):
    on_card, on_cpu = (
        transom.load(trained("classify")[1], device="cuda"),
        transom.load(trained("classify")[1], **ON_CPU),
    )
    with serving(on_card) as client:
        best = post(client, picture()).json()["top"][0]
    assert best["score"] == pytest.approx(on_cpu.predict([scene(0)[0]])[0].top[0]["score"], abs=0.05)
    assert on_card.embed([scene(0)[0]]) == pytest.approx(on_cpu.embed([scene(0)[0]]), abs=0.05)


@pytest.mark.parametrize(
    "task, photos, classes, answer",
    [
        ("classify", coloured_photos, list(COLOURS), colour_label),
        ("segment", scene_photos, REGIONS, stroke_label),
        ("detect", scene_photos, REGIONS[1:], box_label),
    ],
)
def test_label(task, photos, classes, answer, trained, tmp_path):
    folder, start = photos(tmp_path / "photos", 16), trained(task)[1]
    with labelling(folder, tmp_path / "labels", start, task, classes=classes, device="cuda") as person:
        person.label(10, answer)
        assert person.settled()["model"]["labels"] >= 6
