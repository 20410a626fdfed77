import re

import numpy as np
import pytest
from PIL import Image

import transom
from tests.helpers import SHARED, class_folders, needs_real_data, noise, save, scene, train_tiny
from transom.api.predict import DEMO_PHOTO
from transom.report.plots import line_plot


def assert_self_contained(page):
    sources = re.findall(r'(?:src|href)="([^"]{0,20})', page)
    assert all(source.startswith("data:image/") for source in sources) and "<script" not in page


@pytest.mark.parametrize("ys", [[0.31, 0.5, 0.92], [7, 7, 7], [-3e-9, 0, 1e-9], [2e7, 1, 5]])
def test_a_plot_spans_its_points_with_round_ticks(ys):
    plot = line_plot({"a": ([100, 150, 200, 250, 300], [*ys, None, float("nan")])}, "x", "y")
    assert plot.lines["a"] == list(zip([100, 150, 200], ys, strict=True))
    assert plot.x.ticks == [100, 120, 140, 160, 180, 200] and plot.x.place(150) == sum(plot.x.ends) / 2
    assert plot.y.ticks[0] <= min(ys) and max(ys) <= plot.y.ticks[-1] and 3 <= len(plot.y.ticks) <= 7


def test_names_stay_text_in_the_report(tmp_path):
    names = ["<b>é 猫", "=1+1", "$a^{$ [red]"]
    save(class_folders(tmp_path / "data", names=names) / "val/=1+1/<i>.png", noise(seed=99, colour=(220, 40, 40)))
    result = train_tiny(tmp_path / "data", tmp_path / "run", epochs=4)
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert sorted(result["per_class"]) == sorted(names)
    assert "&lt;b&gt;é 猫" in page and "&lt;i&gt;.png" in page and "<b>é" not in page and "<i>.png" not in page
    assert "=1+1, taken for" in page and "Confusion matrix" in page
    assert_self_contained(page)


@pytest.mark.parametrize(
    "task, words", [("segment", ["truth", "prediction, mIoU"]), ("instances", ["Precision and recall"])]
)
def test_each_tasks_report(task, words, trained):
    page = (trained(task)[1] / "report.html").read_text("utf-8")
    assert all(word in page for word in words)
    assert_self_contained(page)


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


@needs_real_data
@pytest.mark.parametrize("model", ["win_tiny", "lgvit_tiny"])
def test_grad_cam_puts_each_class_on_its_own_half(model, tmp_path):
    other = next((SHARED / "photos" / "imagenet-train").glob("n02391049*"))
    joined = np.hstack([Image.open(path).convert("RGB").resize((224, 224)) for path in (DEMO_PHOTO, other)])
    for half, label in enumerate(["tabby", "zebra"]):
        heat = np.array(transom.explain(model, joined, out=tmp_path, label=label)["explanations"][0]["heat"])
        assert np.hsplit(heat, 2)[half].sum() > 0.7 * heat.sum()
