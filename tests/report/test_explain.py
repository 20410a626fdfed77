from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import transom
from tests.helpers import SHARED, needs_real_data, noise, save, scene, write
from tests.report.test_pages import assert_self_contained
from transom.api.explain import grad_cam
from transom.api.predicting.predict import DEMO_PHOTO


def share_on(box, heat, shape):
    fine, (x0, y0, x1, y1) = np.asarray(Image.fromarray(heat).resize(shape[::-1], Image.Resampling.BILINEAR)), box
    return fine[y0:y1, x0:x1].sum() / fine.sum()


@pytest.mark.parametrize("task, precision", [("detect", "fp32"), ("instances", "fp32"), ("instances", "int8")])
def test_a_detectors_heat_lies_on_that_classes_box(task, precision, trained):
    model, (pixels, _, objects) = transom.load(trained(task)[1], precision=precision), scene([3, 0])
    for name, (_, box) in zip(("red", "green"), objects, strict=True):
        assert share_on(box, grad_cam(model, pixels, name)[1], pixels.shape[:2]) > 0.5
    assert grad_cam(model, pixels)[0] == model.predict(pixels)[0].objects[0]["index"]


def test_a_model_that_predicts_in_tiles_is_explained_at_its_own_scale(trained):
    model, (pixels, _, objects) = transom.load(trained("instances")[1]), scene([3, 0])
    spec = model.task.spec
    spec.preprocessing = spec.preprocessing.model_copy(update={"size": None, "max_size": None, "tile": 96})
    wide = noise(64, 96 * 24)
    wide[:, -96:-16] = pixels
    _, heat = grad_cam(model, wide, "red")
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    x0, y0, x1, y1 = objects[0][1]
    assert heat.shape == (8, 12 * 24) and x0 <= 8 * column + 4 - 96 * 23 < x1 and y0 <= 8 * row + 4 < y1


def test_explain_compares_models_of_any_task(trained, tmp_path):
    runs = [trained(task)[1] for task in ("classify", "segment", "detect", "instances")]
    image = save(tmp_path / "<b>.png", scene(1)[0])
    result = transom.explain(runs[0], image, out=tmp_path / "out", compare=runs[1:], label="red", pixel=(70, 3))
    page = (tmp_path / "out/explain.html").read_text("utf-8")
    assert [each["label"] for each in result["explanations"]] == ["red"] * 4
    assert len(list((tmp_path / "out").glob("*.png"))) == 4 * (1 + 4 + 5 + 1)
    assert "halo " in page and "pooled " in page and "&lt;b&gt;.png" in page
    assert_self_contained(page)
    with pytest.raises(transom.InputError, match="inside the 80x64"):
        transom.explain(runs[0], image, out=tmp_path / "out", pixel="80,3")


def test_explain_replaces_only_its_own_files_and_does_not_explain_them(trained, tmp_path):
    run, out = trained("classify")[1], tmp_path / "why"
    save(tmp_path / "a.png", scene(1)[0])
    for _ in range(2):
        (explanation,) = transom.explain(run, tmp_path, out=out)["explanations"]
    for file in (Path(explanation["files"]["gradcam"]), out / "explain.html"):
        write(file, "mine")
        with pytest.raises(transom.InputError, match=file.name):
            transom.explain(run, tmp_path / "a.png", out=out)
        assert file.read_text() == "mine"


@needs_real_data
@pytest.mark.parametrize("model", ["win_tiny", "lgvit_tiny"])
def test_grad_cam_puts_each_class_on_its_own_half(model, tmp_path):
    other = next((SHARED / "photos" / "imagenet-train").glob("n02391049*"))
    joined = np.hstack([Image.open(path).convert("RGB").resize((224, 224)) for path in (DEMO_PHOTO, other)])
    for half, label in enumerate(["tabby", "zebra"]):
        heat = np.array(transom.explain(model, joined, out=tmp_path, label=label)["explanations"][0]["heat"])
        assert np.hsplit(heat, 2)[half].sum() > 0.7 * heat.sum()
