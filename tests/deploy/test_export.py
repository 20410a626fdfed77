import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import transom
from tests.helpers import ROOT, noise, run, scene, tiny
from transom.deploy import graph


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """`exported(task)` gives the float file of that task's model."""
    folder = tmp_path_factory.mktemp("onnx")

    def get(task):
        if not (path := folder / f"{task}.onnx").exists():
            assert transom.export(trained(task)[1], path)["max_difference"] < 1e-3
        return path

    return get


@pytest.mark.parametrize("task", ["classify", "segment", "detect", "instances"])
def test_the_file_predicts_and_scores_as_pytorch_does(task, trained, exported):
    data, folder, result = trained(task)
    images = [scene(3)[0], scene(4, 300, 700)[0], noise(33, 47)]
    for ours, theirs in zip(*(transom.load(model).predict(images) for model in (folder, exported(task))), strict=True):
        for name, value in vars(ours.prediction).items():
            other = getattr(theirs.prediction, name)
            if name == "ids":
                assert (value == other).mean() > 0.9999
            else:
                assert value == other if name in ("masks", "verdicts") else np.allclose(value, other, atol=1e-2)
    key = transom.load(folder).task.score_key
    assert transom.evaluate(exported(task), data)[key] == pytest.approx(result[key], abs=0.05)
    assert str(ROOT).encode() not in exported(task).read_bytes()


@pytest.mark.parametrize("task", ["classify", "segment"])
@pytest.mark.parametrize("shape", [(1, 3, 32, 32), (5, 3, 129, 97), (1, 3, 401, 613)])
@torch.no_grad()
def test_first_output_is_the_logits_at_any_batch_and_size(task, shape, trained, exported):
    model, images = transom.load(trained(task)[1], device="cpu"), torch.randn(shape)
    logits = onnxruntime.InferenceSession(exported(task)).run(None, {"images": images.numpy()})[0]
    assert logits.shape == (shape[0], 3, *(shape[2:] if task == "segment" else ()))
    np.testing.assert_allclose(logits, model.task.exported(model.network)(images)[0], atol=1e-3)


@pytest.mark.parametrize("task, layer", [("detect", "cls_logits.bias"), ("instances", "cls_score.bias")])
def test_no_detections_then_some_and_a_batch_of_one(task, layer, exported):
    model = onnx.load(exported(task))
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    busy = {"images": (scene(3)[0].transpose(2, 0, 1)[None] / 64 - 2).astype(np.float32)}
    assert len(onnxruntime.InferenceSession(model.SerializeToString()).run(None, busy)[0]) > 0
    (bias,) = (each for each in model.graph.initializer if each.name.endswith(layer))
    silent = np.full(bias.dims, -50, np.float32)
    silent[0] = 50 if task == "instances" else -50  # class 0 is Mask R-CNN's background
    bias.raw_data = silent.tobytes()
    outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, busy)
    assert [each.shape for each in outputs] == [(0, 4), (0,), (0,), (0, 28, 28)][: len(outputs)]


def test_int8_is_smaller_close_and_cannot_saturate(trained, exported, tmp_path, monkeypatch):
    (data, folder, result), source = trained("classify"), exported("classify")
    monkeypatch.setattr(graph, "write_float", lambda _, __, path: path.write_bytes(source.read_bytes()))
    report = transom.export(folder, path := tmp_path / "int8.onnx", int8=True)
    assert report["max_difference"] < report["int8_max_difference"] < 0.5
    assert path.stat().st_size < 0.4 * source.stat().st_size
    matrices = [each for each in onnx.load(path).graph.initializer if each.data_type == onnx.TensorProto.INT8]
    assert max(np.abs(onnx.numpy_helper.to_array(each).astype(int)).max() for each in matrices) * 255 * 2 <= 32767
    assert transom.evaluate(path, data)["top1"] == result["top1"]
    alone, beside = (transom.load(path).predict(images)[0] for images in ([noise()], [noise(), scene(1)[0]]))
    assert alone.top == beside.top
    assert transom.bench(path, size=32, batch_size=1, rounds=1, compile=False)["speed"] > 0


def test_a_file_that_differs_is_not_written(trained, exported, tmp_path, monkeypatch):
    source = exported("classify")
    monkeypatch.setattr(graph, "write_float", lambda _, __, path: path.write_bytes(source.read_bytes()))
    other = transom.save_model(tiny("win_tiny", num_classes=3), tmp_path / "other")
    with pytest.raises(transom.InputError, match="differ"):
        transom.export(other, tmp_path / "out" / "model.onnx")
    assert list((tmp_path / "out").iterdir()) == []


def test_onnxruntime_alone(trained, exported):
    script = str(ROOT / "examples/onnxruntime_alone.py")
    code = f"import runpy, sys\nsys.modules['torch'] = None\nrunpy.run_path({script!r})"
    image = trained("classify")[0] / "val/green/0.png"
    assert run([sys.executable, "-c", code, exported("classify"), image]).stdout.strip() == "green"


@pytest.mark.parametrize(
    "name, options", [("win_tiny", {"shift": True, "features_only": True}), ("lgvit_tiny", {"geometry": "coco"})]
)
@torch.no_grad()
def test_backbones_pass_torch_export_with_dynamic_sizes(name, options):
    model = tiny(name, **options)
    height, width = (torch.export.Dim(axis, min=33, max=4096) for axis in "hw")
    free = {0: torch.export.Dim("batch"), 2: height, 3: width}
    program = torch.export.export(model, (torch.randn(2, 3, 224, 224),), dynamic_shapes=(free,)).module()
    for shape in ((1, 3, 33, 47), (3, 3, 225, 223), (1, 3, 448, 448)):
        torch.testing.assert_close(program(images := torch.randn(shape)), model(images), atol=1e-3, rtol=0)
