import json
import random
import shutil
import sys

import numpy as np
import pytest

import transom
from tests.data.advice import offers, read, refusal
from tests.data.drawing import FLAT, Drawing, coco, smooth_photo, yolo
from tests.data.layouts import BINARY, LAYOUTS, YAML, ultralytics
from tests.helpers import class_folders, noise, portable, save, snapshot, write
from transom.data.loading import load_for_scoring
from transom.data.splits.memory import Memory
from transom.registry import task_for


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_read_rightly_or_refused_with_its_cause(name, tmp_path):
    layout = LAYOUTS[name]
    drawing = layout.drawn(tmp_path)
    before = snapshot(tmp_path)
    if layout.refusal:
        refusal(tmp_path, layout.refusal)
    if layout.flags or not layout.refusal:
        drawing.check(read(tmp_path, **layout.flags or {}), layout.task, layout.names, layout.splits)
    assert snapshot(tmp_path) == before


LITTER = {
    "README.md": "# Our data\nSee p01.jpg.",
    "notes.txt": "p01.jpg is blurry\nand so is p02.jpg",
    "LICENSE.txt": "Free for all.",
    "results.csv": "epoch,loss\n" + "".join(f"{n},0.{n}\n" for n in range(12)),
    "config.json": {"lr": 0.1, "images": "all"},
    "environment.yaml": "name: x\ndependencies: [a]",
    "scripts/prepare.py": "print(1)",
    "broken.json": "{",
    "Thumbs.db": "x",
    "runs/a/run.json": {},
    "preview.png": None,
    "docs/figure.png": None,
    "__MACOSX/train/._a.jpg": "x",
}
FOLDER_NAMES = {
    "images": ["imgs", "Images", "photos", "Fotos", "a b"],
    "masks": ["gt", "Masks", "labels", "Masken", "zz"],
    "labels": ["Labels", "ann", "txt"],
    "annotations": ["meta", "Annotations"],
    "train": ["Train", "training", "train_set"],
    "val": ["VALID", "validation", "val_set"],
}


def disturb(root, generator):
    """Rename folders, add files that are not labels, and bury the whole."""
    renamed = {name: generator.choice(names) for name, names in FOLDER_NAMES.items() if generator.random() < 0.5}
    renamed = {} if any(root.rglob("*.yaml")) and generator.random() < 0.7 else renamed  # it would name the old ones
    for folder in sorted((path for path in root.rglob("*") if path.is_dir()), reverse=True):
        folder.rename(folder.with_name(renamed.get(folder.name, folder.name)))
    for name in generator.sample(sorted(LITTER), generator.randrange(6)):
        save(root / name, noise(seed=999)) if LITTER[name] is None else write(root / name, LITTER[name])
    for wrapper in generator.sample(
        ["archive", "my_test_data", "data", "segmentation v2", "données"], generator.randrange(3)
    ):
        shutil.move(root, root.with_name("moved"))
        root.mkdir()
        shutil.move(root.with_name("moved"), root / wrapper)


@pytest.mark.parametrize("seed", range(3))
def test_renaming_nesting_and_littering_never_give_another_reading(seed, tmp_path):
    refused = []
    readable = {name: layout for name, layout in LAYOUTS.items() if not layout.refusal}
    for name, layout in readable.items():
        drawing = layout.drawn(root := tmp_path / name / "set")
        disturb(root, random.Random(f"{name} {seed}"))
        try:
            data = read(root)
        except transom.InputError as error:
            refused.append(str(error))
        else:
            drawing.check(data, layout.task, layout.names, layout.splits)
    assert len(refused) < len(readable) / 5, refused


@pytest.mark.parametrize("name", [name for name, layout in LAYOUTS.items() if layout.flags and layout.refusal])
def test_every_flag_that_a_refusal_offers_works_as_printed(name, tmp_path):
    LAYOUTS[name].drawn(tmp_path)
    offered = offers(refusal(tmp_path, LAYOUTS[name].refusal).partition("To label the photos")[0])
    assert offered
    for flags in offered:
        try:
            data = read(tmp_path, **flags)
        except transom.InputError as error:  # one answer may lead to a second question
            data = read(tmp_path, **flags, **offers(str(error))[0])
        assert task_for(data.kind) == flags.get("task", task_for(data.kind)) and data.splits["val"]


@pytest.mark.parametrize(
    "folders, cause",
    [
        (["train_images", "val_images"], "name parts of a data set"),
        (["images", "depth"], "name parts of a data set"),
        (["cars_train", "cars_test", "query"], "name parts of a data set"),
        (["batch1", "batch2"], "name parts of a data set"),
        (["cat", "dog", "test"], "test/ name"),
        (["day", "night"], "day/ and night/ hold files of the same names"),
    ],
)
def test_folders_that_may_not_be_classes_are_refused_until_named(folders, cause, tmp_path):
    for place, folder in enumerate(folders):
        for number in range(5):
            save(tmp_path / folder / f"{number}.png", np.asarray(smooth_photo(number)) // (place + 1))
    with pytest.raises(transom.InputError, match=cause):
        read(tmp_path)
    assert read(tmp_path, labels="*/").classes == sorted(folders)


@pytest.mark.parametrize(
    "names",
    [
        ("mask", "no_mask"),
        ("with_mask", "without_mask"),
        ("photo", "test_tube"),
        pytest.param(("A", "a"), marks=pytest.mark.skipif(sys.platform != "linux", reason="one folder elsewhere")),
        ("all", "hem"),
        ("empty", "part"),
        ("label_0", "label_1"),
    ],
)
def test_classes_may_have_names_like_parts(names, tmp_path):
    assert read(class_folders(tmp_path, [("", 5)], names)).classes == list(names)


def test_a_class_of_drawings_is_not_taken_for_masks(tmp_path):
    Drawing(tmp_path, FLAT).images("noise/{n}.png").masks("stripes/{n}.png", [(0, 0, 0), (255,) * 3, (255,) * 3])
    with pytest.raises(transom.InputError, match=r"--task segment.*--task classify"):
        read(tmp_path)
    assert [read(tmp_path, task=task).kind for task in ("classify", "segment")] == ["classes", "masks"]


def test_the_test_folder_of_an_anomaly_set_can_be_read_as_classes(tmp_path):
    drawing = Drawing(tmp_path, {"train": 4, "test": 10}).images("nut/train/good/{n}.png", ["train"])
    drawing.images("nut/test/{label}/{n}.png", ["test"]).masks("nut/ground_truth/dog/{n}_mask.png", BINARY, ["test"])
    assert read(tmp_path).kind == "anomalies"
    assert read(tmp_path, labels="nut/test").classes == ["cat", "dog"]


def test_images_and_labels_pair_anything_and_eval_finds_the_split_again(tmp_path):
    drawing = Drawing(tmp_path, FLAT).images("scans/x{n}.png").masks("../by hand/v2/y-{n:03}.png")
    flags = {"images": "scans/*.png", "labels": "../by hand"}
    drawing.check(data := read(tmp_path, **flags), "segment")
    scored, split = load_for_scoring(tmp_path, "masks", None, [Memory(**data.seen)], **flags)
    assert [s.file for s in scored.splits[split]] == [s.file for s in data.splits["val"]]
    with pytest.raises(transom.InputError, match="nothing that matches --labels maps"):
        read(tmp_path, labels="maps")
    shutil.rmtree(tmp_path.parent / "by hand")


def test_check_says_what_it_read_and_what_it_left(tmp_path):
    LAYOUTS["Kaggle's train_images"].drawn(tmp_path)
    result = transom.check(tmp_path)
    assert (result["read"]["images"], result["read"]["labels"]) == ("train_images", "train.csv")
    assert "seed 0" in result["read"]["splits"]
    assert result["unused"] == [str(tmp_path / name) for name in ("sample_submission.csv", "test.csv", "test_images")]


def test_runs_and_outputs_inside_the_data_are_not_data(tmp_path):
    expected = transom.check(class_folders(tmp_path, [("", 5)]))
    for name in ("run/run.json", "run/recipe.yaml", "scores/.eval", "red/0.prediction.json"):
        write(tmp_path / name, "{}")
    for name in ("run/worst.png", "scores/a.png", "red/0.overlay.jpg", "red/0.mask.png"):
        save(tmp_path / name, noise())
    write(tmp_path / "predictions.csv", "image,label\nred/0.png,blue")
    assert transom.check(tmp_path) == expected


def test_data_may_be_given_from_inside_it(tmp_path, monkeypatch):
    drawing = LAYOUTS["COCO"].drawn(tmp_path)
    monkeypatch.chdir(tmp_path)
    drawing.check(read("."), "detect")
    monkeypatch.chdir("annotations")
    drawing.check(read("instances_train2017.json"), "detect", splits=["train"])


@pytest.mark.parametrize("labels", ["coco", "table"])
def test_an_image_that_its_split_lacks_is_missing_and_never_another_splits(labels, tmp_path):
    drawing = Drawing(tmp_path).images("{split}/{name}.jpg")
    drawing.indexes("{split}.json", coco) if labels == "coco" else drawing.table(
        "{split}.csv", "file,label", "{name}.jpg,{label}"
    )
    (tmp_path / "val/p07.jpg").rename(tmp_path / "train/p07.jpg")
    data = read(tmp_path)
    assert len(data.splits["val"]) == 3 and "val/p07.jpg: no such file" in portable(": ".join(data.problems[0]))


def test_yolo_paths_count_as_written_and_images_outside_are_said(tmp_path):
    drawing = Drawing(tmp_path, {"train": 6, "val": 4, "test": 3})
    for folder, splits in (("first/{split}", ["train", "val"]), ("second/train", ["test"])):
        drawing.images(folder + "/images/{name}.jpg", splits).sidecars(folder + "/labels/{name}.txt", yolo, splits)
    write(tmp_path / "first/data.yaml", "train: [train/images, ../second/train/images]\nval: ../val/images\nnc: 2")
    data = read(tmp_path / "first")
    assert [len(samples) for samples in data.splits.values()] == [9, 4]
    assert [p.cause for p in data.problems] == [
        f"3 of its images lie outside this folder, in {tmp_path / 'second/train/images'}"
    ]


def test_one_missing_image_never_drops_a_yolo_split(tmp_path):
    ultralytics(Drawing(tmp_path)).table("{split}.txt", "", "./images/{split}/{name}.jpg")
    write(tmp_path / "data.yaml", YAML.replace("images/train", "train.txt").replace("images/val", "val.txt"))
    (tmp_path / "images/val/p09.jpg").rename(tmp_path / "p09.jpg")
    data = read(tmp_path)
    assert (len(data.splits["val"]), data.set_aside) == (3, 0)


def test_no_message_repeats_a_line_of_a_file_that_is_not_labels(tmp_path):
    ultralytics(Drawing(tmp_path / "set"))
    write(tmp_path / "private.txt", "the key is swordfish")
    write(tmp_path / "set/data.yaml", f"{YAML}test: ../private.txt")
    assert "swordfish" not in json.dumps(transom.check(tmp_path / "set"))
    write(tmp_path / "set/data.yaml", YAML.replace("images/train", "../private.txt"))
    with pytest.raises(transom.InputError, match="neither a folder nor a list") as caught:
        read(tmp_path / "set")
    assert "swordfish" not in str(caught.value)


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"a.zip": "x"}, "no images, only 1 .zip files; unpack"),
        ({"a.jpg": None, "b.jpg": None}, "no labelled images. It has 2 images"),
        ({"cat/a.jpg": None, "cat/b.jpg": None}, "only the class 'cat'.*class folders"),
        ({"a.jpg": None, "labels.xlsx": "x"}, "labels.xlsx.*save it as CSV"),
        ({"aa.jpg": None, "bb.jpg": None, "x.csv": "file,caption\naa.jpg,a cat\nbb.jpg,a dog"}, "caption.*--column"),
        ({"cat/a.dcm": "x", "dog/b.dcm": "x"}, "DICOM file.*convert"),
        ({"val/cat/a.jpg": None, "val/dog/a.jpg": None}, "no training split, only val"),
    ],
)
def test_messages_name_the_cause(files, cause, tmp_path):
    for seed, (name, text) in enumerate(files.items()):
        save(tmp_path / name, noise(seed=seed)) if text is None else write(tmp_path / name, text)
    with pytest.raises(transom.InputError, match=cause) as caught:
        read(tmp_path)
    assert "remove" not in str(caught.value)
