"""A new task or backbone takes its own code and one line."""

import pytest

import transom
from tests.extending.plain_convnet import PlainConvNet
from tests.helpers import mask_folders, striped_set
from tests.serve.running import post, serving
from transom.models.architectures import ARCHITECTURES
from transom.registry import TASKS, Listed


def served(run, image):
    with serving(transom.load(run, precision="fp32")) as client:
        assert client.get("/openapi.json").is_success
        return post(client, image.read_bytes()).json()


def test_a_toy_task_trains_scores_serves_and_exports(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "count", Listed("boxes", "tests.extending.counting.task:COUNT"))
    data, run, file = striped_set(tmp_path / "data"), tmp_path / "run", tmp_path / "model.onnx"
    result = transom.train(data, run, task="count", model="test_convnext", from_scratch=True, epochs=12, lr=1e-3)
    assert result["exact"] == 100 == transom.evaluate(run, data, out=tmp_path / "report")["exact"]
    assert "counted" in (run / "report.html").read_text("utf-8")
    assert served(run, data / "val/7.png")["count"] == 3
    transom.export(run, file, size=48)
    assert transom.evaluate(file, data)["exact"] == 100


def test_a_toy_backbone_trains_scores_serves_and_exports(tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "plain", (PlainConvNet, {}))
    data, run, file = mask_folders(tmp_path / "data"), tmp_path / "run", tmp_path / "model.onnx"
    result = transom.train(data, run, model="plain", from_scratch=True, epochs=30, image_size=64, lr=5e-3)
    assert result["miou"] > 80
    assert {each["label"] for each in served(run, data / "images/val/0.png")["classes"]} == {"ground", "red", "green"}
    transom.export(run, file)
    assert transom.evaluate(file, data)["miou"] == pytest.approx(result["miou"], abs=0.1)
