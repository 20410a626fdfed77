import json
import shutil

import pytest

import transom
from tests.helpers import class_folders, write
from transom.cli.verbs.compare import run as compare_command


def renamed(run, folder, names):
    config = json.loads((shutil.copytree(run / "model", folder) / "config.json").read_text("utf-8"))
    write(folder / "config.json", config | {"label_names": names(config["label_names"])})
    return folder


def test_a_real_difference_is_told_from_none(trained, tmp_path, capsys):
    run, data = trained("classify")[1], class_folders(tmp_path / "data", [("", 0), ("val", 8)])
    swapped = renamed(run, tmp_path / "&lt swapped", lambda names: names[::-1])
    result = transom.compare([run, swapped, run / "model"], data, out=tmp_path / "out")
    first, worse, same = result["models"]
    for row, model in ((first, run), (worse, swapped)):
        alone = transom.evaluate(model, data)
        assert (row["score"], row["interval"]) == (alone["balanced_top1"], alone["interval"])
    assert worse["difference"] == pytest.approx(-200 / 3) and worse["difference_interval"][1] < 0
    assert "is worse than" in worse["verdict"] and "no better than always answering" in worse["warnings"][0]
    assert same["difference_interval"][0] < same["difference"] == 0 and "may be chance" in same["verdict"]
    assert first["megabytes"] == (run / "model/model.safetensors").stat().st_size / 1e6 and first["ms"] > 0
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "red, taken for blue" in page and "val/green" not in page and "&lt swapped" not in page
    assert page.index("<th>red</th>") < page.index("<th>green</th>")

    compare_command(str(run), str(swapped), data=[str(data)], out=str(tmp_path / "out"))
    printed = capsys.readouterr().out
    assert "-66.7" in printed and "The difference is real." in printed


@pytest.mark.parametrize("task", ["tag", "segment", "instances"])
def test_each_task_is_compared_and_drawn(task, trained, tmp_path):
    data, run, scores = trained(task)
    other = renamed(run, tmp_path / "other", lambda names: [*names[:-2], names[-1], names[-2]])
    result = transom.compare([run, other], data, out=tmp_path / "out")
    assert result["models"][0]["score"] == pytest.approx(scores[result["metric"]], abs=3)
    assert result["models"][1]["difference"] < -10
    assert "<img" in (tmp_path / "out/report.html").read_text("utf-8")


def test_models_are_scored_on_the_classes_that_all_have(trained, tmp_path):
    data, run, _ = trained("classify")
    other = renamed(run, tmp_path / "other", lambda names: [*names[:2], "pink"])
    result = transom.compare([run, other], data)
    assert result["images"] == 6 and result["models"][1]["difference"] == 0
    assert result["warnings"] == ["Not every model has these classes, which are not scored: red."]


def test_one_model_or_two_tasks_are_refused(trained):
    data, run, _ = trained("classify")
    for models, words in (([run], "two or more"), ([run, trained("tag")[1]], "one task")):
        with pytest.raises(transom.InputError, match=words):
            transom.compare(models, data)
