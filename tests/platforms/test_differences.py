"""What differs on Windows. Most of it runs everywhere, and `make windows` runs it there."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import pytest

import transom
from tests.engine.helpers import assert_same_run, on_call
from tests.helpers import class_folders, noise, run, save, train_tiny, write
from transom.cli import main
from transom.engine.steps.stepper import Stepper
from transom.errors import quoted
from transom.files import path_from, read_json, write_atomically, write_json

only_windows = pytest.mark.skipif(sys.platform != "win32", reason="other systems have no such rule")
ODD_NAMES = ["con", "NUL.txt", "猫: a?."]


@pytest.fixture(scope="module")
def oddly_named(trained, tmp_path_factory):
    """A classifier whose classes no Windows folder may be named after, and a photo of each."""
    data, parent, _ = trained("classify")
    model = tmp_path_factory.mktemp("odd")
    (model / "model.safetensors").write_bytes((parent / "model/model.safetensors").read_bytes())
    write_json(model / "config.json", read_json(parent / "model/config.json") | {"label_names": ODD_NAMES})
    return model, [min(folder.iterdir()) for folder in sorted((data / "val").iterdir())]


def test_a_file_that_is_being_read_is_replaced_once_its_reader_is_done(tmp_path):
    reader = write(tmp_path / "a", "old").open()
    threading.Timer(0.3, reader.close).start()
    write_atomically(tmp_path / "a", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


@only_windows
def test_a_file_that_stays_open_is_named_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("transom.files._PATIENCE_SECONDS", 0.1)
    with write(tmp_path / "a", "old").open(), pytest.raises(transom.InputError, match="a: is open in another program"):
        write_atomically(tmp_path / "a", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_loaded_model_holds_none_of_its_files(tmp_path):
    train_tiny(class_folders(tmp_path / "data"), tmp_path / "run")
    model = transom.load(tmp_path / "run")
    before = model.predict([noise()])[0].top
    for file in list((tmp_path / "run/model").iterdir()):
        write_atomically(file, b"")
    assert model.predict([noise()])[0].top == before


def test_ctrl_c_saves_the_step_and_the_same_command_resumes(tmp_path, monkeypatch):
    data = class_folders(tmp_path / "data")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        on_call(patch, Stepper, "step", {2: lambda: signal.raise_signal(signal.SIGINT)})
        train_tiny(data, tmp_path / "stopped")
    assert train_tiny(data, tmp_path / "stopped")["resumed_from"] == 2
    train_tiny(data, tmp_path / "whole")
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")


def test_classes_with_reserved_names_get_folders_that_read_back(oddly_named, tmp_path):
    model, photos = oddly_named
    transom.predict(model, *photos, out=tmp_path / "sorted", format="folders")
    copies = list((tmp_path / "sorted").rglob("*.png"))
    assert sorted(copy.read_bytes() for copy in copies) == sorted(photo.read_bytes() for photo in photos)
    assert sorted(transom.check(tmp_path / "sorted")["classes"]) == sorted(ODD_NAMES)


def test_names_are_printed_whole_whatever_the_code_page(oddly_named):
    model, photos = oddly_named
    command = [sys.executable, "-m", "transom", "predict", model, photos[2]]
    assert ODD_NAMES[2] in run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0"}).stdout


def test_long_paths_with_spaces_and_accents(tmp_path, monkeypatch):
    (deep := tmp_path.joinpath(*["año 写真 " + "x" * 90] * 3)).mkdir(parents=True)
    try:
        deep.resolve()
    except OSError:  # Wine 8 looks for links only in short paths. There are none here
        monkeypatch.setattr(os.path, "realpath", lambda path, strict=False: str(Path(path).absolute()))
    result = train_tiny(class_folders(deep / "data"), deep / "run")
    assert transom.evaluate(deep / "run", deep / "data", out=deep / "review")["top1"] == result["top1"]
    transom.predict(deep / "run", deep / "data/val", out=deep / "out", format="csv")
    assert len(list((deep / "out").glob("*.csv"))) == 1


@only_windows
def test_a_path_on_another_drive_is_given_whole():
    assert path_from("C:\\data", "C:\\more\\a.jpg") == "../more/a.jpg"
    assert path_from("C:\\data", "D:\\more\\a.jpg") == "D:/more/a.jpg"


@only_windows
def test_offered_words_suit_cmd_and_stay_text_in_powershell():
    words = ["C:\\my_data", "masks/*", "a & b\\", '$(x)"`']
    assert list(map(quoted, words)) == ["C:\\my_data", '"masks/*"', '"a & b\\\\"', '"`$(x)""``"']


@only_windows
def test_the_command_expands_wildcards(trained, tmp_path, capsys):
    files = [save(tmp_path / "[new]" / name, noise()) for name in ("a.png", "b.png", "c.jpg")]
    main(["predict", str(trained("classify")[1]), str(tmp_path / "[new]" / "*.png"), "--json"])
    assert [json.loads(line)["image"] for line in capsys.readouterr().out.splitlines()] == list(map(str, files[:2]))
