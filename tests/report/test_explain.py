from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import transom
from tests.helpers import COLOURS, SHARED, needs_real_data, noise, save, scene, write
from tests.report.test_pages import assert_self_contained
from transom.api.explain import grad_cam
from transom.api.predicting.predict import DEMO_PHOTO
from transom.api.sources import blank_network
from transom.models.folder import write_folder
from transom.models.pretrained import named_spec
from transom.models.spec import ModelSpec, Preprocessing


def share_on(box, heat, shape):
    fine, (x0, y0, x1, y1) = np.asarray(Image.fromarray(heat).resize(shape[::-1], Image.Resampling.BILINEAR)), box
    return fine[y0:y1, x0:x1].sum() / fine.sum()


@pytest.mark.parametrize("task, precision", [("detect", "fp32"), ("instances", "fp32"), ("instances", "int8")])
def test_a_detectors_heat_lies_on_that_classes_box(task, precision, trained):
    model, (pixels, _, objects) = transom.load(trained(task)[1], precision=precision), scene([3, 0])
    for name, (_, box) in zip(("red", "green"), objects, strict=True):
        assert share_on(box, grad_cam(model, pixels, name).heat, pixels.shape[:2]) > 0.5
    assert grad_cam(model, pixels).class_index == model.predict(pixels)[0].objects[0]["index"]


def test_a_model_that_predicts_in_tiles_is_explained_at_its_own_scale(trained):
    model, (pixels, _, objects) = transom.load(trained("instances")[1]), scene([3, 0])
    spec = model.task.spec
    spec.preprocessing = spec.preprocessing.model_copy(update={"size": None, "max_size": None, "tile": 96})
    wide = noise(64, 96 * 24)
    wide[:, -96:-16] = pixels
    heat = grad_cam(model, wide, "red").heat
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    x0, y0, x1, y1 = objects[0][1]
    assert heat.shape == (8, 12 * 24) and x0 <= 8 * column + 4 - 96 * 23 < x1 and y0 <= 8 * row + 4 < y1


def test_heat_lies_only_in_the_crop_that_a_classifier_scores(trained):
    model, wide = transom.load(trained("classify")[1]), noise(40, 160, colour=COLOURS["red"])
    spec = model.task.spec
    spec.preprocessing = spec.preprocessing.model_copy(update={"crop_mode": "center", "crop_pct": 0.8})
    found = grad_cam(model, wide)
    assert found.heat.max() == 1 and share_on((63, 3, 97, 37), found.heat, (40, 160)) > 0.99
    last = model.predict(wide)[0].top[-1]
    assert grad_cam(model, wide, last["label"]).caption == f"{last['label']}: {last['score']:.1%}, not an answer"


def test_where_nothing_is_found_no_class_is_explained(trained):
    model = transom.load(trained("detect")[1])
    model.task.spec.calibration.threshold = 1
    found = grad_cam(model, noise(64, 80))
    assert (found.label, found.caption, found.heat.max()) == (None, "nothing found", 0)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "dla46_c"])
def test_a_timm_model_is_explained_beside_ours_with_its_answer(trained, tmp_path, name):
    spec = ModelSpec(
        architecture=name, classes=list(COLOURS), preprocessing=Preprocessing(size=160 if "test" in name else 224)
    )
    write_folder(tmp_path / name, spec, blank_network(spec)[1].state_dict())
    result = transom.explain(tmp_path / name, noise(), out=tmp_path / "out", compare=trained("classify")[1])
    theirs, ours = result["explanations"]
    assert theirs["answer"]["top"][0]["label"] == theirs["label"]
    assert {"answer", "gradcam"} <= set(theirs["files"]) < set(ours["files"])
    assert "<h3>Attention</h3>" in (tmp_path / "out/explain.html").read_text("utf-8")


def test_explain_compares_models_of_any_task(trained, tmp_path):
    runs = [trained(task)[1] for task in ("classify", "segment", "detect", "instances")]
    image = save(tmp_path / "&lt.png", scene(1)[0])
    result = transom.explain(runs[0], image, out=tmp_path / "out", compare=runs[1:], label="red", pixel=(70, 3))
    page = (tmp_path / "out/explain.html").read_text("utf-8")
    assert [each["label"] for each in result["explanations"]] == ["red"] * 4
    assert len(list((tmp_path / "out").glob("*.png"))) == 4 * (2 + 4 + 5 + 1)
    assert "halo " in page and "pooled " in page and "&amp;lt.png" in page and "&lt.png" not in page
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
    joined, wide = np.pad(joined, [(112, 112), (0, 0), (0, 0)], constant_values=128), tmp_path / "model"
    spec = named_spec(model).model_copy(update={"preprocessing": Preprocessing(size=448, crop_pct=1)})  # it sees both
    write_folder(wide, spec, transom.create_model(model, pretrained=True).state_dict())
    for half, label in enumerate(["tabby", "zebra"]):
        heat = np.array(transom.explain(wide, joined, out=tmp_path / "why", label=label)["explanations"][0]["heat"])
        assert np.hsplit(heat, 2)[half].sum() > 0.7 * heat.sum()
