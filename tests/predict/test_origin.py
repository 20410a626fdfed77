"""A guess is known as one until a person changes or confirms it, and what a person did stays so."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import transom
from tests.helpers import write
from tests.predict.scripted import CLASSES, film, guesses_in, labels_read, photo, photos_in, visible
from transom.cli import main
from transom.data.labels.escapes import as_folder
from transom.data.reading import read_data
from transom.files import read_json

pytestmark = pytest.mark.usefixtures("by_task_name")
ALL = ["0", "1", "2", "3"]
RED, GREEN, _ = CLASSES
NO_HIDDEN_FILES = shutil.ignore_patterns(".*")
PRE_LABELS = [("detect", "yolo"), ("instances", "coco"), ("instances", "labelme"), ("classify", "folders")]


@pytest.fixture
def photos(tmp_path):
    return photos_in(tmp_path / "photos")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def edit_json(path, change):
    change(document := read_json(path))
    write(path, document)


def correct(out, format):
    """Image 1 is left with one label, as a person would save it."""
    if format == "yolo":
        write(path := out / "labels/1.txt", path.read_text().splitlines()[0])
    elif format == "coco":
        edit_json(out / "annotations.json", lambda document: document["annotations"].pop(3))
    elif format == "labelme":
        edit_json(out / "images/1.json", lambda document: document["shapes"].pop())
    else:
        (out / "no").mkdir()
        (out / as_folder(RED) / "1.png").rename(out / "no/1.png")


@pytest.mark.parametrize("task, format", [*PRE_LABELS, ("segment", "yolo"), ("detect", "coco"), ("detect", "labelme")])
def test_a_guess_is_one_until_it_is_changed_or_confirmed(task, format, photos, out, tmp_path):
    transom.predict(task, photos, out=out, format=format)
    assert guesses_in(out) == ALL
    correct(out, format)
    assert guesses_in(out) == ["0", "2", "3"]
    if format != "folders":  # the label files themselves say so
        assert guesses_in(shutil.copytree(out, tmp_path / "copy", ignore=NO_HIDDEN_FILES)) == ["0", "2", "3"]
    assert transom.confirm(out, "2.png") == {"confirmed": 1, "left": 2}
    assert guesses_in(out.rename(tmp_path / "renamed")) == ["0", "3"]


def test_check_counts_the_guesses_and_the_command_confirms_them(photos, out, capsys):
    transom.predict("detect", photos, out=out, format="yolo")
    assert transom.check(out)["guessed"] == 4
    with pytest.raises(transom.InputError, match="not among the labelled images"):
        transom.confirm(out, "9.png")
    main(["confirm", str(out), str(out / "labels/0.txt"), "images/1.png", "--json"])
    assert json.loads(capsys.readouterr().out) == {"confirmed": 2, "left": 2}
    assert transom.confirm(out) == {"confirmed": 2, "left": 0} and transom.check(out)["guessed"] == 0


def test_a_tool_that_only_rounds_and_reorders_makes_no_guess_a_persons(photos, out):
    transom.predict("detect", photos, out=out, format="yolo")
    for path in out.glob("labels/*.txt"):
        rows = np.loadtxt(path)[::-1]
        rows[0, 1] += 0.03 * (path.stem == "2")  # two pixels
        np.savetxt(path, rows, ["%d", *["%.6f"] * 4])
    assert guesses_in(out) == ["0", "1", "3"]


def test_a_class_folder_keeps_its_guesses_when_it_is_renamed_or_moved_into_other_data(photos, out, tmp_path):
    transom.predict("classify", photos, out=out, format="folders")
    photo(tmp_path / "data/green/mine.png", 9)
    (out / as_folder(RED)).rename(tmp_path / "data/red")
    assert guesses_in(tmp_path / "data") == ALL


@pytest.mark.parametrize("task", ["classify", "tag", "detect"])
def test_the_rows_of_a_table_are_guesses_until_they_are_changed(task, photos, out):
    transom.predict(task, photos, out=out, format="csv")
    assert guesses_in(out / "predictions.csv") == ALL
    rows = list(csv.reader((out / "predictions.csv").read_text("utf-8-sig").splitlines()))
    rows[1][rows[0].index("label")] = "other"
    with (photos / "mine.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    assert guesses_in(photos / "mine.csv") == ["1", "2", "3"]


def test_a_mask_is_a_guess_until_it_is_painted_on(photos, out, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data/images").parent
    (data / "masks").mkdir()
    for stem, result in zip(ALL, transom.predict("segment", photos, out=out), strict=True):
        shutil.copy(result.mask, data / f"masks/{stem}.png")
    with Image.open(data / "masks/1.png") as mask:
        pixels, notes = np.array(mask), PngImagePlugin.PngInfo()
        notes.add_text(*next(iter(mask.info.items())))  # editors keep a picture's notes
    pixels[0, 0] = 0
    Image.fromarray(pixels).save(data / "masks/1.png", pnginfo=notes)
    transom.confirm(data, "3.png")
    assert guesses_in(data) == ["0", "2"]


def test_label_studios_export_is_what_a_person_submitted(photos, out):
    transom.predict("detect", photos, out=out, format="label-studio")
    tasks = read_json(out / "label-studio.json")
    write(
        out / "export.json", [task | {"annotations": task["predictions"] if task is tasks[1] else []} for task in tasks]
    )
    assert labels_read(out) == {"1": ("train", False, [RED, GREEN])}


@pytest.mark.parametrize("task, format", PRE_LABELS)
def test_guesses_are_renewed_while_nobody_has_worked_on_them(task, format, photos, out):
    transom.predict(task, photos, out=out, format=format)
    transom.predict(f"{task} 2", photos, out=out, format=format)
    assert labels_read(out) == dict.fromkeys(ALL, ("train", True, [GREEN]))


@pytest.mark.parametrize("task, format", [each for each in PRE_LABELS if each[1] != "coco"])
def test_labels_that_were_corrected_deleted_or_checked_stay_so(task, format, photos, out, capsys):
    transom.predict(task, photos, out=out, format=format)
    correct(out, format)
    deleted = {"yolo": "labels/2.txt", "labelme": "images/2.json", "folders": f"{as_folder(RED)}/2.png"}[format]
    (out / deleted).unlink()
    before, read = visible(out), labels_read(out)
    transom.predict(f"{task} 2", photos, out=out, format=format)
    assert visible(out) == before and "--replace-guesses" in capsys.readouterr().err
    transom.confirm(out, "3.png")
    transom.predict(f"{task} 2", photos, out=out, format=format, replace_guesses=True)
    assert labels_read(out) == read | {"0": ("train", True, [GREEN]), "3": ("train", False, read["3"][2])}
    assert not (out / deleted).exists()


@pytest.mark.parametrize("task, format", PRE_LABELS)
def test_an_image_that_was_deleted_stays_so_while_new_ones_join(task, format, photos, out):
    transom.predict(task, photos, out=out, format=format)
    for path in list(out.glob("*/2.*")):
        path.unlink()
    photo(photos / "new.png", 9)
    transom.predict(task, photos, out=out, format=format)
    assert guesses_in(out) == ["0", "1", "3", "new"] and not list(out.glob("*/2*"))


@pytest.mark.parametrize(
    "format, removed", [("yolo", "labels"), ("yolo", "images labels"), ("coco", "annotations.json"), ("labelme", "*")]
)
def test_what_is_removed_whole_is_made_again(format, removed, photos, out):
    transom.predict("detect", photos, out=out, format=format)
    before = visible(out)
    for path in [path for pattern in removed.split() for path in out.glob(pattern) if path.name[0] != "."]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    transom.predict("detect", photos, out=out, format=format)
    assert visible(out) == before


def test_tracks_are_guesses_and_leave_the_labels_beside_them_as_they_read(tmp_path):
    pytest.importorskip("trackers")
    video = film(tmp_path / "a.avi", 8)
    write(tmp_path / "gt.txt", "".join(f"{frame},1,5,5,20,20,1,1,1\n" for frame in range(1, 9)))

    def origins(**options):
        return [(sample.guessed, len(sample.objects)) for sample in read_data(tmp_path, **options).samples()]

    transom.predict("detect", video, out=tmp_path, format=["mot", "overlay"], threshold=0.5, line=(0, 0, 9, 9))
    assert origins() == [(False, 1)] * 8 and origins(labels="a.mot.txt") == [(True, 2)] * 8
    transom.confirm(tmp_path, labels="a.mot.txt")
    assert origins(labels="a.mot.txt") == [(False, 2)] * 8


@pytest.mark.parametrize("confirmed", [False, True])
def test_of_several_formats_the_one_that_was_corrected_is_read(confirmed, photos, out):
    transom.predict("detect", photos, out=out, format=["coco", "yolo", "labelme"])
    assert guesses_in(out) == ALL
    if confirmed:
        transom.confirm(out)
    edit_json(out / "images/1.json", lambda document: document["shapes"][0].update(points=[[1, 1], [9, 9]]))
    assert list(read_data(out).samples())[1].objects[0].box == (1, 1, 9, 9)
    assert guesses_in(out) == ([] if confirmed else ["0", "2", "3"])
    write(out / "labels/2.txt", "0 0.5 0.5 0.2 0.2\n1 0.2 0.2 0.1 0.1\n")
    with pytest.raises(transom.InputError, match="more than one part could be the labels"):
        read_data(out)
