"""Output folders that commit e003590 wrote. Never regenerate the fixture."""

import hashlib
import json
import tarfile

import pytest

import transom
from tests.helpers import ROOT, write
from tests.predict.scripted import CLASSES, guesses_in, labels_read, photo, visible
from transom.files import read_json

pytestmark = pytest.mark.usefixtures("by_task_name")
STEMS = ["1", "1-2", "c", "d"]
TASKS = {"coco": "instances", "yolo": "detect", "labelme": "instances"}


@pytest.fixture
def released(tmp_path, monkeypatch):
    """As if it had been written here: its names and its table hold whole paths."""
    with tarfile.open(ROOT / "tests/fixtures/predictions.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    made_in = (tmp_path / "made-in.txt").read_text()

    def moved(path):
        return str(tmp_path.resolve() / path.removeprefix(f"{made_in}/"))

    for names in tmp_path.glob("*/.transom-predict.names"):
        lines = map(json.loads, names.read_text().splitlines())
        write(names, "".join(json.dumps([name, moved(path)]) + "\n" for name, path in lines))
    header, *rows = (tmp_path / "csv/predictions.csv").read_bytes().splitlines(keepends=True)
    table = header + b"".join(
        moved(path.decode()).encode() + b"," + rest for path, rest in (r.split(b",", 1) for r in rows)
    )
    (tmp_path / "csv/predictions.csv").write_bytes(table)
    write(tmp_path / "csv/.transom-predict", hashlib.sha256(b"predictions.csv" + table).hexdigest()[:32] + "\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("format", TASKS)
def test_its_pre_labels_are_guesses_which_are_renewed_and_joined(format, released):
    assert labels_read(format) == dict.fromkeys(STEMS, ("train", True, CLASSES[:2]))
    transom.predict(f"{TASKS[format]} 2", "photos/c.png", photo(released / "new/d.png", 9), out=format, format=format)
    renewed = dict.fromkeys(("c", "d-2"), ("train", True, CLASSES[1:2]))
    assert labels_read(format) == dict.fromkeys(STEMS, ("train", True, CLASSES[:2])) | renewed
    transom.predict(TASKS[format], (released / "photos").rename("renamed"), out=format, format=format)
    assert guesses_in(format) == [*STEMS, "d-2"]


def test_what_a_person_did_there_stays(released):
    write(released / "yolo/labels/c.txt", "2 0.5 0.5 0.2 0.2"), (released / "yolo/labels/d.txt").unlink()
    before = visible(released / "yolo/labels")
    assert guesses_in("yolo") == ["1", "1-2"]
    transom.predict("detect 2", "photos", out="yolo", format="yolo")
    assert visible(released / "yolo/labels") == before
    transom.predict("detect 2", "photos", out="yolo", format="yolo", replace_guesses=True)
    assert [classes for *_, classes in labels_read("yolo").values()] == [CLASSES[1:2], CLASSES[1:2], CLASSES[2:], []]


def test_its_results_are_replaced_by_their_own_images_only(released):
    before = visible(released / "overlay")
    (result,) = transom.predict("instances", "photos/b/1.png", out="overlay")
    after = visible(released / "overlay")
    assert {path.name for path in after if after[path] != before.get(path)} == {
        "1-2.overlay.jpg",
        "1-2.prediction.json",
    }
    assert read_json(released / "overlay/1-2.prediction.json")["objects"] == result.objects
    assert len(transom.predict("detect", [photo(released / "overlay/mine.png").parent])) == 1


def test_its_table_and_its_tasks_keep_the_other_images(released):
    for format in ("csv", "label-studio"):
        transom.predict("detect 2", "photos/c.png", photo(released / "new.png", 9), out=format, format=format)
    tasks = read_json(released / "label-studio/label-studio.json")
    assert [len(task["predictions"][0]["result"]) for task in tasks] == [2, 2, 1, 2, 1]
    read = labels_read("csv/predictions.csv")
    assert [(guessed, len(classes)) for _, guessed, classes in read.values()] == [(True, 2)] * 2 + [(True, 1)] * 2
