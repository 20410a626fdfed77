import json
import os
import sys

import pytest

from tests.helpers import COLOURS, class_folders, noise, run, save, train_command, write
from transom.cli import main
from transom.cli.output import table


def call(capsys, *arguments):
    try:
        main([str(each) for each in arguments])
    except SystemExit as stop:
        return stop.code, *capsys.readouterr()
    return 0, *capsys.readouterr()


def test_help_does_not_import_torch():
    code = "import sys, transom.cli\ntransom.cli.main(['train', '--help'])\nassert 'torch' not in sys.modules"
    assert "--batch-size" in run([sys.executable, "-c", code]).stdout


@pytest.mark.parametrize(
    "task, key, found",
    [("classify", "balanced_top1", "top"), ("segment", "miou", "mask"), ("instances", "mask_ap", "objects")],
)
def test_json_and_text_of_each_verb(task, key, found, trained, capsys, tmp_path):
    data, model, _ = trained(task)
    expected = {
        ("check", data): {"task", "format", "classes", "splits", "problems"},
        ("eval", model, data): {"images", key, "per_class"},
        ("predict", model, next(data.rglob("0.png")), "--out", tmp_path): {"image", found},
        ("info", model, "--size", "64x96"): {"params", "gmacs"},
    }
    for arguments, keys in expected.items():
        code, out, _ = call(capsys, *arguments, "--json")
        assert code == 0 and keys <= json.loads(out).keys()
        code, out, _ = call(capsys, *arguments)
        assert code == 0 and out.strip()


def test_predict_names_bad_files_does_the_rest_and_exits_2(trained, capsys, tmp_path):
    files = (
        save(tmp_path / "a.jpg", noise()),
        write(tmp_path / "b.jpg", ""),
        tmp_path / "c.jpg",
        save(tmp_path / "d.jpg", noise()),
    )
    code, out, err = call(capsys, "predict", trained("classify")[1], *files, "--json")
    assert (code, len(out.splitlines())) == (2, 2) and "b.jpg" in err and "c.jpg" in err


def test_many_images_give_a_summary_and_a_threshold_makes_a_classifier_unsure(trained, capsys, tmp_path):
    model = trained("classify")[1]
    for index in range(30):
        save(tmp_path / f"{index}.png", noise(seed=index, colour=COLOURS["red" if index % 3 else "blue"]))
    code, out, _ = call(capsys, "predict", model, tmp_path)
    assert code == 0 and out.split()[:8] == ["class", "images", "red", "20", "blue", "10", "30", "images"]
    lines = call(capsys, "predict", model, tmp_path, "--json")[1].splitlines()
    assert [(each["width"], each["height"], each["unsure"]) for each in map(json.loads, lines)] == [
        (48, 40, False)
    ] * 30
    grey = save(tmp_path / "grey.png", noise())
    assert call(capsys, "predict", model, grey, "--threshold", 1)[1].splitlines()[1].strip() == "unsure"


def test_tables_keep_names_as_text_and_never_wrap(capsys):
    table([["[bold]:cat:\x1b[2J", 1.0], ["猫" * 100, None]])
    first, second = capsys.readouterr().out.splitlines()
    assert first.split() == ["[bold]:cat:\\x1b[2J", "1.00"] and second == "猫" * 100 + "     -" and len(first) == 206


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("info win_tyni", "Did you mean 'win_tiny'"),
        ("info win_tiny --set pos", "KEY=VALUE"),
        ("info win_tiny --size big", "HEIGHTxWIDTH"),
        ("info win_tiny --task segmentation", "Did you mean 'segment'"),
        ("check nowhere", "nowhere: no such file"),
        ("check .", "holds no images"),
        ("train .", "--out"),
        ("export win_tiny --out a.txt", ".onnx"),
        ("predict missing.onnx a.jpg", "missing.onnx"),
        ("predict win_tiny a.jpg --threshold 30", "from 0 to 1"),
        ("predict win_tiny a.jpg --precision fp8", "precision"),
        ("predict a.onnx a.jpg --precision int8", "exported in"),
        ("embed win_tiny a.jpg --out a.csv", ".parquet"),
        ("eval . .", "no config.json"),
        ("graft nothing --to win_tiny --photos . --out g", "photos"),
    ],
)
def test_bad_input_exits_2_with_the_cause(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, out, err = call(capsys, *arguments.split())
    assert (code, out) == (2, "") and cause in err


def test_utf8_names_under_an_ascii_locale(tmp_path):
    names = ["café", "猫", "a b"]
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    data = class_folders(tmp_path / "data", names=names)
    assert sorted(
        json.loads(run(train_command(data, tmp_path / "run"), env=environment).stdout)["per_class"]
    ) == sorted(names)
    image = data / "val/猫/0.png"
    printed = run(
        [sys.executable, "-m", "transom", "predict", tmp_path / "run", image, "--json"], env=environment
    ).stdout
    assert json.loads(printed)["image"] == str(image) and "café" in printed
