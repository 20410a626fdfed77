import re
from dataclasses import asdict

import pytest

import transom
from transom.data.dataset import Sample
from transom.engine.steps.progress import Progress
from transom.report.plots import line_plot
from transom.report.training import write_report
from transom.tasks.parts import Scores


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
        progress.history = [{"step": 5, "epoch": 1.0, "balanced_top1": 62.5}]
        progress.best_step, progress.best = 5, asdict(Scores({"balanced_top1": 62.5}, {"red": {"top1": 50.0}}, [0]))
    write_report(tmp_path / "report.html", task.evaluator(None), None, [Sample("gone.png")], progress, {"lr": 0.1})
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "at step 7, before the run finished" in page and ("<b>62.5</b>" in page) == evaluated


@pytest.mark.parametrize(
    "task, words", [("segment", ["truth", "prediction, mIoU"]), ("instances", ["Precision and recall"])]
)
def test_each_tasks_report(task, words, trained):
    page = (trained(task)[1] / "report.html").read_text("utf-8")
    assert all(word in page for word in words)
    assert_self_contained(page)


@pytest.mark.parametrize(
    "curve, words",
    [([30, 50, 60, 64], "still improving"), ([70, 60, 65, 69], "never beat"), ([30, 60, 64, 64.2], None)],
)
def test_a_finished_runs_page_says_how_it_went(curve, words, trained, tmp_path):
    model, per_class = (
        transom.load(trained("classify")[1]),
        {"a": {"top1": 90.0}, "b": {"top1": None}, "c": {"top1": 5.0}},
    )
    history = [{"step": 10 * n, "epoch": n, "balanced_top1": score} for n, score in enumerate(curve)]
    best = Scores({"balanced_top1": max(curve)}, per_class, [], warnings=["It is <weak>."], interval=[41.0, 78.0])
    progress = Progress(step=30, history=history, best_step=10 * curve.index(max(curve)), best=asdict(best))
    write_report(tmp_path / "report.html", model.task.evaluator(None), model.run, [], progress, {})
    page = (tmp_path / "report.html").read_text("utf-8")
    assert re.findall("still improving|never beat", page) == ([words] if words else [])
    assert "It is &lt;weak&gt;." in page and "41.0 to 78.0" in page
    assert re.findall("<tr><th>([abc])</th>", page) == ["c", "a", "b"]
