import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import transom
from tests.helpers import SHARED, needs_real_data, save, scene, write
from transom.api.predict import DEMO_PHOTO
from transom.data.dataset import Sample
from transom.engine.trainer import Progress
from transom.report.plots import line_plot
from transom.report.training import write_report
from transom.tasks.base import Scores


def assert_self_contained(page):
    sources = re.findall(r'(?:src|href)="([^"]{0,20})', page)
    assert all(source.startswith("data:image/") for source in sources) and "<script" not in page


@pytest.mark.parametrize("ys", [[0.31, 0.5, 0.92], [7, 7, 7], [-3e-9, 0, 1e-9], [2e7, 1, 5]])
def test_a_plot_spans_its_points_with_round_ticks(ys):
    plot = line_plot({"a": ([100, 150, 200, 250, 300], [*ys, None, float("nan")])}, "x", "y")
    assert plot.lines["a"] == list(zip([100, 150, 200], ys, strict=True))
    assert plot.x.ticks == [100, 120, 140, 160, 180, 200] and plot.x.place(150) == sum(plot.x.ends) / 2
    assert plot.y.ticks[0] <= min(ys) and max(ys) <= plot.y.ticks[-1] and 3 <= len(plot.y.ticks) <= 7


@pytest.mark.parametrize("evaluated", [False, True])
def test_an_unfinished_runs_page_needs_no_model_and_no_image(evaluated, trained, tmp_path):
    task, progress = transom.load(trained("classify")[1]).task, Progress(step=7)
    if evaluated:
        progress.history = [{"step": 5, "epoch": 1.0, "top1": 62.5}]
        progress.best_step, progress.best = 5, asdict(Scores({"top1": 62.5}, {"red": {"top1": 50.0}}, [0]))
    write_report(tmp_path / "report.html", task, None, [Sample("gone.png")], None, progress, {"lr": 0.1})
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "at step 7, before the run finished" in page and ("<b>62.5</b>" in page) == evaluated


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
