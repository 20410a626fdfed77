"""Pre-labels join what a folder holds, and leave its meaning as it is."""

import base64
import io
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlparse
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
import yaml
from PIL import Image

import transom
from tests.helpers import class_folders, coco_set, save, write
from tests.predict import scripted
from tests.predict.scripted import CLASSES, guesses_in, labels_read, painted, photo, photos_in, visible
from transom.data.labels.masks import read_mask
from transom.data.loading import load_for_scoring
from transom.data.reading import read_data
from transom.files import read_json

pytestmark = pytest.mark.usefixtures("by_task_name")
RED, GREEN, OTHER = CLASSES
BOX = "0 0.5 0.5 0.2 0.2\n"
REVERSED = "\n".join(CLASSES[::-1])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def settings(**values):
    return yaml.safe_dump(values)


SPLIT = {"train": "images/train", "val": "images/val"}
# The person's images, their label files, the other files, and where unlabelled images lie.
YOLO_SETS = {
    "beside": (["a", "b"], ["a", "b"], {"classes.txt": REVERSED}, "."),
    "beside, in images": (
        ["images/a", "images/b"],
        ["images/a", "images/b"],
        {"images/classes.txt": REVERSED},
        "images",
    ),
    "another order": (["images/a", "images/b"], ["labels/a", "labels/b"], {"classes.txt": REVERSED}, "images"),
    "labelImg's": (["images/a", "images/b"], ["labels/a", "labels/b"], {"labels/classes.txt": REVERSED}, "images"),
    "split": (
        ["images/train/a", "images/val/b"],
        ["labels/train/a", "labels/val/b"],
        {"classes.txt": REVERSED},
        "images/train",
    ),
    "own data.yaml": (
        ["images/train/a", "images/val/b"],
        ["labels/train/a", "labels/val/b"],
        {"data.yaml": settings(path=".", **SPLIT, nc=3, names=CLASSES)},
        "images/train",
    ),
    "Roboflow's": (
        ["train/images/a", "valid/images/b"],
        ["train/labels/a", "valid/labels/b"],
        {"data.yaml": settings(train="../train/images", val="../valid/images", names=[*CLASSES[::-1], "more"])},
        "train/images",
    ),
}


def yolo_set(out, name, row=BOX):
    images, labels, others, home = YOLO_SETS[name]
    for seed, (image, label) in enumerate(zip(images, labels, strict=True)):
        photo(out / f"{image}.png", 20 + seed)
        write(out / f"{label}.txt", row)
    for file, text in others.items():
        write(out / file, text)
    return out / home


@pytest.mark.parametrize("in_place", [True, False])
@pytest.mark.parametrize("name", YOLO_SETS)
def test_yolo_labels_their_classes_and_the_split_keep_their_meaning(name, in_place, out, tmp_path):
    home = yolo_set(out, name)
    read = labels_read(out)
    photos = photos_in(home if in_place else tmp_path / "photos", 2)
    before = visible(out)
    for _ in range(2):
        transom.predict("detect", out if in_place else photos, out=out, format="yolo")
        assert labels_read(out) == read | dict.fromkeys("01", ("train", True, [RED, GREEN]))
        assert visible(out).items() >= before.items() and len(list(out.rglob("*.png"))) == 4


def test_a_split_with_no_labels_yet_stays_one(out):
    photos_in(out / "images/train", 2), photo(out / "images/val/v.png", 9)
    transom.predict("detect", out, out=out, format="yolo")
    assert {stem: split for stem, (split, *_) in labels_read(out).items()} == {"0": "train", "1": "train", "v": "val"}
    assert yaml.safe_load((out / "data.yaml").read_bytes()).items() >= SPLIT.items()


def without_a_class(out):
    yolo_set(out, "another order"), write(out / "classes.txt", f"{RED}\n{OTHER}")


def without_names(out):
    yolo_set(out, "another order"), (out / "classes.txt").unlink()


@pytest.mark.parametrize(
    "make, task, format, cause",
    [
        (without_a_class, "detect", "yolo", "does not list the model's classes '猫 <b>'"),
        (without_names, "detect", "yolo", "only numbers for classes"),
        (lambda out: yolo_set(out, "split"), "instances", "yolo", "its labels are boxes, and this model gives masks"),
        (lambda out: yolo_set(out, "split"), "detect", "labelme", "holds labels as YOLO"),
        (coco_set, "instances", "coco", "a second one would contradict"),
        (class_folders, "detect", "yolo", "holds labels as class folders"),
        (class_folders, "classify", "folders", "the model has none of them"),
    ],
)
def test_labels_that_pre_labels_would_contradict_are_left_as_they_are(make, task, format, cause, out, tmp_path):
    make(out)
    before = visible(out)
    with pytest.raises(transom.InputError, match=cause):
        transom.predict(task, photo(tmp_path / "new.png"), out=out, format=format)
    assert visible(out) == before


def test_sorted_images_join_the_training_folders_and_unsure_ones_no_class(out, tmp_path):
    class_folders(out, [("train", 1), ("val", 1)], [RED, "NO"])
    before, photos = visible(out), tmp_path / "photos"
    photo(photos / "sure.png"), save(photos / "unsure.png", np.zeros((9, 9, 3), np.uint8))
    shutil.copy(out / "val/NO/0.png", photos / "known.png")
    transom.predict("classify", photos, out=out, format="folders")
    assert visible(out).keys() - before.keys() == {out / "train" / RED / "sure.png", out / "train/unsure.png"}
    assert guesses_in(out) == ["sure"] and len(list(read_data(out).samples())) == 5


@pytest.mark.parametrize("format", ["overlay", "csv", "coco", "yolo", "labelme", "label-studio", "folders"])
def test_a_second_card_joins_the_first_and_a_renamed_folder_adds_nothing(format, out, tmp_path):
    def run(folder):
        transom.predict("classify" if format == "folders" else "detect", folder, out=out, format=format)
        rows = (out / "predictions.csv").read_text("utf-8").count(".png") // 2 if format == "csv" else 0
        return rows or len([path for path in visible(out) if path.suffix in (".png", ".jpg")])

    assert run(photos_in(tmp_path / "card", 2)) == 2
    first = {path: content for path, content in visible(out).items() if path.parent != out or path.stem[0] in "01"}
    assert run(photos_in(tmp_path / "card", 2, first=5)) == 4 and visible(out).items() >= first.items()
    assert run((tmp_path / "card").rename(tmp_path / "monday")) == 4
    if format in ("coco", "yolo", "labelme", "folders"):
        assert guesses_in(out) == ["0", "0-2", "1", "1-2"]


def test_a_turned_photo_whose_copy_was_saved_again_is_known_too(out, tmp_path):
    turned = save(tmp_path / "card/0.jpg", painted()[0], orientation=6)
    transom.predict("detect", turned, out=out, format="yolo")
    transom.predict("detect", turned.rename(tmp_path / "renamed.jpg"), out=out, format="yolo")
    assert [path.name for path in (out / "images").iterdir()] == ["0.jpg"]


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
@pytest.mark.parametrize("rest", ["sky", "background"])
def test_a_segmenters_classes_come_back_the_same(rest, format, out, tmp_path, monkeypatch):
    monkeypatch.setattr(scripted, "CLASSES", classes := ["road", "car", rest])
    results = transom.predict("segment", photos_in(tmp_path / "photos"), out=out, format=format)
    assert len(next(read_data(out).samples()).objects) == (2 if rest == "background" else 3)
    data, split = load_for_scoring(out, "masks", "train")
    assert sorted(data.classes) == sorted(classes)
    for sample, result in zip(data.splits[split], results, strict=True):
        ids = read_mask(sample, data.mask_codes, data.colour_masks)
        assert np.array_equal(np.take(data.classes, ids), np.take(classes, result.prediction.ids))


def test_a_segmenter_labels_the_polygons_that_it_was_trained_on(out, tmp_path, monkeypatch):
    monkeypatch.setattr(scripted, "CLASSES", ["road", "car", "background"])
    yolo_set(out, "another order", "0 0.1 0.1 0.5 0.1 0.5 0.5\n"), write(out / "classes.txt", "car\nroad")
    transom.predict("segment", photo(tmp_path / "new.png"), out=out, format="yolo")
    assert sorted(labels_read(out)["new"][2]) == ["car", "road"] and labels_read(out)["a"][2] == ["car"]


def test_ultralytics_gets_a_train_and_a_val_that_differ_and_stay_apart_as_the_folder_grows(out, tmp_path):
    def sides(count):
        transom.predict("detect", photos_in(tmp_path / "photos", count), out=out, format="yolo")
        described = yaml.safe_load((out / "data.yaml").read_bytes())
        return [{out / line for line in (out / described[key]).read_text().splitlines()} for key in ("train", "val")]

    train, val = sides(2)
    assert len(train) == len(val) == 1 and train != val
    (train, val), (more_train, more_val) = sides(12), sides(20)
    assert more_train | more_val == set((out / "images").iterdir()) and not more_train & more_val
    assert train < more_train and val <= more_val and len(more_val) < len(more_train)


def test_cvat_finds_each_coco_name_within_images(out):
    photo(out / "images/a.png"), photo(out / "images/deep/b.png", 1)
    transom.predict("detect", out / "images", out=out, format="coco")
    assert [each["file_name"] for each in read_json(out / "annotations.json")["images"]] == ["a.png", "deep/b.png"]


@pytest.mark.parametrize("name, kind", [("a.tif", np.uint8), ("a.tif", np.uint16), ("a.png", np.uint16)])
def test_labelling_tools_get_a_picture_that_they_can_show_and_training_all_the_bits(name, kind, out, tmp_path):
    imagecodecs.imwrite(tmp_path / name, painted()[0].astype(kind) * (np.iinfo(kind).max // 255))
    transom.predict("detect", tmp_path / name, out=out, format=["labelme", "label-studio"])
    (task,) = read_json(out / "label-studio.json")
    (shown,) = parse_qs(urlparse(task["data"]["image"]).query)["d"]
    for content in ((out / shown).read_bytes(), base64.b64decode(read_json(out / "images/a.json")["imageData"])):
        picture = Image.open(io.BytesIO(content))
        assert (picture.format, picture.mode) == ("PNG", "RGB")
        assert np.array_equal(picture, painted()[0])
    write(out / "export.json", [task | {"annotations": task["predictions"]}])
    for labels in ("images", "export.json"):
        (sample,) = read_data(out, labels=labels).samples()
        assert Path(sample.file).read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.parametrize(
    "names", [["null", "~"], ["0 cat", "1 dog"], ["a\x1b[1mb", "c\nd"], ["a/b", "50%0A"], ["-", "="]]
)
@pytest.mark.parametrize("format", ["coco", "yolo", "labelme", "label-studio", "csv", "folders"])
def test_odd_class_names_read_back_the_same(format, names, out, tmp_path, monkeypatch):
    monkeypatch.setattr(scripted, "CLASSES", names)
    photos, data = photos_in(tmp_path / "photos", 2), out / "predictions.csv" if format == "csv" else out
    if format == "folders":
        transom.predict("classify", photos / "0.png", out=out, format=format)
        transom.predict("classify 2", photos / "1.png", out=out, format=format)
    else:
        transom.predict("detect", photos, out=out, format=format)
    if format == "label-studio":
        offered = [each.get("value") for each in ElementTree.parse(out / "label-studio.xml").iter("Label")]
        tasks = read_json(out / "label-studio.json")
        assert [each["value"]["rectanglelabels"][0] for each in tasks[0]["predictions"][0]["result"]] == offered
        write(out / "export.json", [task | {"annotations": task["predictions"]} for task in tasks])
    read = labels_read(data)
    assert [*read["0"][2], *read["1"][2]][:2] == names and sorted(read_data(data).classes) == sorted(names)
    assert read["0"][1] == (format != "label-studio")


def test_images_sorted_as_good_or_anomalous_are_guesses_too(out, tmp_path, monkeypatch):
    monkeypatch.setattr(scripted, "CLASSES", ["good", "anomalous"])
    photos = photos_in(tmp_path / "photos")
    transom.predict("classify", photos, out=out, format="folders")
    assert guesses_in(out, kind="anomalies") == ["0", "1", "2", "3"]
    for _ in range(2):
        transom.predict("classify 2", photos / "1.png", out=out, format="folders")
    assert [path.name for path in out.glob("anomalous/*.png")] == ["1.png"]
    assert guesses_in(out) == guesses_in(out, kind="anomalies") == ["0", "1", "2", "3"]
