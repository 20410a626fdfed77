"""A reading needs evidence: what stops class folders, what is refused by name, and what makes one set."""

import gzip
import json
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import transom
from tests.data.advice import causes, follow, offers, read, refusal
from tests.data.drawing import FLAT, NAMES, Drawing, coco, labelme, outline, voc, yolo
from tests.data.layouts import YAML, ultralytics
from tests.helpers import noise, save, write

TWO_ROUNDS = {"train": 6, "later": 4}


def batches(root, name="{name}"):
    drawing = Drawing(root, {"monday": 5, "tuesday": 5}).images("{split}/" + name + ".jpg")
    return as_one_split(drawing)


def as_one_split(drawing):
    for each in drawing.pictures:
        each.batch, each.split = each.split, "train"
    return drawing


def zipped(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def rows(row, between=" "):
    return lambda each: "".join(between.join(map(str, row(*box))) + "\n" for box in each.boxes)


def classes(root):
    return Drawing(root, FLAT).images("{label}/{name}.jpg")


LEFTOVERS = {
    "an archive": ({"more.7z": "x"}, "more.7z: is still packed"),
    "a workbook": ({"results.xlsx": "x"}, "results.xlsx: may hold the labels"),
    "an array": ({"y.npy": "x"}, "y.npy: holds NumPy arrays"),
    "a database": ({"project.sqlite": "x"}, "project.sqlite: may hold the labels"),
    "numbers by line": ({"info.txt": "4 869500\n" * 12}, "info.txt: may hold the labels, but names no image"),
    "words by line": ({"y.txt": "good\nbad\n" * 5}, "y.txt: may hold the labels"),
    "an unknown list": ({"all.lst": "".join(f"<p{n:02}.jpg|a>" for n in range(10))}, "all.lst: names the images"),
    "a list named after models": ({"car_models.dat": "".join(f"p{n:02}.jpg\n" for n in range(10))}, "names the images"),
    "many files": ({f"extra/{n}.dat": "x" for n in "abcdef"}, "a.dat: may hold labels, as may"),
    "other classes": ({"classes.txt": "bolt\nnut"}, "classes.txt: lists classes that the folders are not named after"),
    "a folder's video": ({"cat.mp4": "x"}, "cat.mp4: has a folder of its name"),
    "measurements": (
        {"ages.csv": "file,age\n" + "".join(f"p{n:02}.jpg,{n * 7.3:.2f}\n" for n in range(10))},
        "ages.csv: holds measurements",
    ),
}


@pytest.mark.parametrize("name", LEFTOVERS)
def test_class_folders_stand_beside_an_unexplained_file_only_when_named(name, tmp_path):
    (files, cause), drawing = LEFTOVERS[name], classes(tmp_path)
    for path, text in files.items():
        write(tmp_path / path, text)
    drawing.check(follow(tmp_path, cause + ".*If the folders cat, dog are the classes"), "classify")


def test_class_folders_stand_beside_what_is_plainly_no_label(tmp_path):
    drawing = classes(tmp_path / "pets")
    zipped(tmp_path / "download.zip", {str(file): "x" for file in tmp_path.rglob("*.jpg")} | {"README.md": "x"})
    with tarfile.open(tmp_path / "pets.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "pets", "pets")
    drawing.sidecars("{label}/{name}.xmp", lambda _: "<x/>").file("labels.txt", "Cat\nDog").file("model.h5", "x")
    drawing.file("synsets.txt", "cat 02121620000000000\ndog 02084071000000000").file("train.py", "p00.jpg p01.jpg")
    drawing.check(read(tmp_path), "classify")


def test_a_table_that_labels_folders_stops_them_being_classes(tmp_path):
    Drawing(tmp_path, FLAT).images("case{n}/{name}.jpg").table("cases.csv", "case,finding", "case{n},{label}")
    refusal(tmp_path, "cases.csv: seems to give each folder a label; write a CSV")
    (tmp_path / "cases.csv").unlink()
    drawing = Drawing(tmp_path, FLAT).images("case{n}/{name}.jpg")
    drawing.table("cases.csv", "path,label", "case{n}/{name}.jpg,{label}").check(read(tmp_path), "classify")


def test_packed_labels_are_read_once_unpacked(tmp_path):
    drawing = batches(tmp_path)
    archive = zipped(tmp_path / "annotations.zip", {f"{each.name}.txt": yolo(each) for each in drawing.pictures})
    assert not offers(refusal(tmp_path, "annotations.zip: is still packed.*unpack it"))
    shutil.unpack_archive(archive, tmp_path / "annotations")
    drawing.check(read(tmp_path), "detect", ["0", "1"])


@pytest.mark.parametrize("folders", [("2024-05-01", "2024-05-02"), ("100CANON", "101CANON")])
def test_dates_and_a_cameras_folders_are_not_classes(folders, tmp_path):
    for number in range(10):
        save(tmp_path / folders[number % 2] / f"{number}.jpg", noise(seed=number))
    assert follow(tmp_path, "named as dates or as a camera's").classes == list(folders)


def test_the_one_folder_in_each_patients_is_the_class(tmp_path):
    Drawing(tmp_path, FLAT).images("patient_{n}/{label}/{name}.jpg").check(read(tmp_path), "classify")


def per_image(path, content):
    return lambda drawing: drawing.sidecars(path, content)


def per_set(path, content):
    return lambda drawing: drawing.indexes(path, content)


FOREIGN = {
    "KITTI": per_image("label_2/{name}_a.txt", rows(lambda kind, *box: [NAMES[kind], 0.0, 0, 0.0, *box, *[0.0] * 7])),
    "DOTA": per_image("labelTxt/{name}_a.txt", rows(lambda kind, *box: [*np.ravel(outline(*box)), NAMES[kind], 0])),
    "VisDrone": per_image("ann/{name}_a.txt", rows(lambda kind, *box: [*box, 1, kind, 0, 0], ",")),
    "VisDrone's boxes": per_set("ann/monday.txt", lambda _: "1,0,5,5,9,9,1,2,0,0\n" * 9),
    "OIDv4": per_image("monday/Label/{name}_a.txt", rows(lambda kind, *box: [NAMES[kind], *box])),
    "rows of coordinates": per_image("notes/{name}.txt", rows(lambda kind, *box: [*box, kind])),
    "Supervisely": per_image("ann/{name}_a.jpg.json", lambda _: {"size": {}, "objects": [{"classTitle": "cat"}]}),
    "NumPy arrays": per_image("masks/{name}_a.npy", lambda _: "x"),
    "WIDER FACE": per_set("gt.txt", lambda all: "".join(f"{p.name}_a.jpg\n1\n1 2 9 9 0 0 0 0 0 0\n" for p in all)),
    "FiftyOne": per_set("labels.json", lambda all: {"classes": NAMES, "labels": {p.name + "_a": 0 for p in all}}),
    "SageMaker": per_set(
        "output.manifest", lambda all: "\n".join(json.dumps({"source-ref": f"s3://b/{p.name}_a.jpg"}) for p in all)
    ),
    "Edge Impulse": per_set(
        "bounding_boxes.labels", lambda all: {"boundingBoxes": {f"{p.name}_a.jpg": [] for p in all}}
    ),
}


@pytest.mark.parametrize("format", FOREIGN)
def test_a_format_that_is_not_read_is_named_and_its_batches_are_never_offered_as_classes(format, tmp_path):
    FOREIGN[format](drawing := batches(tmp_path, "{name}_a"))
    assert not offers(refusal(tmp_path, f"holds .*{format}.*does not read"))
    for file in [file for file in tmp_path.rglob("*.*") if file.suffix != ".jpg"]:
        file.unlink()
    drawing.sidecars("labels/{name}_a.txt", yolo).check(read(tmp_path), "detect", ["0", "1"])


def test_label_studios_brush_pictures_and_volumes_are_named(tmp_path):
    Drawing(tmp_path / "a", FLAT).images("images/{name}.jpg").masks("export/task-{n}-annotation-{n}-by-1-tag-cat-0.png")
    refusal(tmp_path / "a", "named by task and not by image; export the project as JSON")
    write(tmp_path / "b/README.md", "")
    (tmp_path / "b/liver.nii.gz").write_bytes(gzip.compress(b"x"))
    assert "unpack" not in refusal(tmp_path / "b", "NIfTI volumes.*save their slices")


def test_classes_in_file_names_are_read_once_they_are_folders(tmp_path):
    drawing = Drawing(tmp_path, FLAT).images("train/{label}.{n}.jpg")
    refusal(tmp_path, r"class may be in the file names \(cat, dog\)")
    for file in list(tmp_path.rglob("*.jpg")):
        (folder := file.parent / file.name[:3]).mkdir(exist_ok=True)
        file.rename(folder / file.name)
    drawing.check(read(tmp_path), "classify")


@pytest.mark.parametrize("path", ["IMG_{n}.jpg", "good/{n}.jpg"])
def test_unlabelled_photos_are_pointed_to_labelling_and_to_anomalies(path, tmp_path):
    Drawing(tmp_path, FLAT).images(path)
    message = refusal(tmp_path, "transom label .* --out LABELS")
    assert "file names" not in message
    assert read(tmp_path, **offers(message)[-1]).kind == "anomalies"


def swapped(each):
    return "".join(f"{1 - int(row[0])}{row[1:]}\n" for row in yolo(each).splitlines())


@pytest.mark.parametrize(
    "file, text", [("classes.txt", "{}\n{}\n"), ("data.yaml", "train: images\nval: images\nnames: [{}, {}]")]
)
@pytest.mark.parametrize("apart", [False, True])
def test_each_yolo_batch_keeps_its_own_names(file, text, apart, tmp_path):
    drawing = Drawing(tmp_path, {"first": 5, "second": 5}).images("{split}/images/{name}.jpg")
    drawing.sidecars("first/labels/{name}.txt", yolo, ["first"]).file(f"first/{file}", text.format(*NAMES))
    drawing.sidecars("second/labels/{name}.txt", swapped, ["second"]).file(f"second/{file}", text.format("dog", "cat"))
    as_one_split(drawing).check(read([tmp_path / "first", tmp_path / "second"] if apart else tmp_path), "detect")


def test_a_yolo_batch_with_no_names_among_lists_that_differ_is_refused(tmp_path):
    drawing = Drawing(tmp_path, {"a": 4, "b": 4, "c": 4}).images("{split}/{name}.jpg")
    drawing.sidecars("{split}/{name}.txt", yolo, ["a", "c"]).sidecars("b/{name}.txt", swapped, ["b"])
    drawing.file("a/classes.txt", "cat\ndog").file("b/classes.txt", "dog\ncat")
    refusal(tmp_path, "c: has no list of class names.*copy the one")
    shutil.copy(tmp_path / "a/classes.txt", tmp_path / "c")
    as_one_split(drawing).check(read(tmp_path), "detect")


def test_yolo_labels_that_data_yaml_leaves_out_are_a_problem(tmp_path):
    drawing = ultralytics(Drawing(tmp_path, {"train": 6, "val": 4, "later": 3})).file("data.yaml", YAML)
    assert "as 3 label files are not" in causes(read(tmp_path))
    drawing.file("data.yaml", YAML.replace("images/train", "[images/train, images/later]"))
    assert len((data := read(tmp_path)).splits["train"]) == 9 and not data.problems


def test_yolo_images_with_no_label_file_are_counted(tmp_path):
    ultralytics(Drawing(tmp_path)).file("data.yaml", YAML).file("labels/train/p02.txt", "")
    for name in ("p00", "p01"):
        (tmp_path / f"labels/train/{name}.txt").unlink()
    assert [problem["cause"] for problem in transom.check(tmp_path)["problems"]] == [
        "has no label file, as 2 images have none; they are taken to show no objects"
    ]


def test_an_empty_file_among_label_files_is_a_problem(tmp_path):
    Drawing(tmp_path, FLAT).images("{name}.jpg").sidecars("{name}.xml", voc).file("p00.xml", "")
    assert "p00.xml: lies among Pascal VOC XML files but is empty" in causes(read(tmp_path))


def flags(each):
    return labelme(each) | {"shapes": [], "flags": {name: name == each.label for name in NAMES}}


def rectangles(each):
    shapes = [{"label": NAMES[k], "points": [box[:2], box[2:]], "shape_type": "rectangle"} for k, *box in each.boxes]
    return labelme(each) | {"shapes": shapes}


@pytest.mark.parametrize("later", [2, 12])
@pytest.mark.parametrize("folder", ["round 2", "{label}"])
def test_class_folders_beside_a_labelme_round_are_one_set(folder, later, tmp_path):
    drawing = Drawing(tmp_path, {"train": 6, "later": later}).images("{label}/{name}.jpg", ["train"])
    drawing.images(folder + "/{name}.jpg", ["later"]).sidecars(folder + "/{name}.json", flags, ["later"])
    if folder == "round 2":
        save(tmp_path / "round 2/not yet.jpg", noise())
    as_one_split(drawing).check(data := read(tmp_path), "classify")
    assert data.format == "labelme and class folders"


def test_a_round_that_shares_no_class_with_the_folders_joins_them_when_named(tmp_path):
    drawing = Drawing(tmp_path, TWO_ROUNDS).images("{label}/{name}.jpg", ["train"]).images("new/{name}.jpg", ["later"])
    drawing.sidecars("new/{name}.json", lambda each: flags(each) | {"flags": {"bird": True}}, ["later"])
    data = follow(tmp_path, "If both are classes of one set", choice=-1)
    assert sorted(data.classes) == ["bird", *NAMES] and len(list(data.samples())) == 10


def test_a_table_for_each_class_folder(tmp_path):
    drawing = Drawing(tmp_path, FLAT).images("{label}/{name}.jpg")
    for number, name in enumerate(NAMES):
        rows = "".join(f"{each.name}.jpg;{number}\n" for each in drawing.pictures if each.label == name)
        drawing.file(f"{name}/GT-0000{number}.csv", "Filename;ClassId\n" + rows)
    drawing.check(read(tmp_path), "classify", ["0", "1"])


def test_a_table_of_labels_counts_even_if_it_is_called_notes(tmp_path):
    batches(tmp_path).table("notes.csv", "file,label", "{name}.jpg,{label}").check(read(tmp_path), "classify")


SECOND_ROUNDS = {
    "labelme": lambda d: d.sidecars("images/{name}.json", rectangles, ["later"]),
    "COCO": lambda d: d.indexes("round2.json", coco, ["later"]),
    "YOLO": lambda d: d.sidecars("labels/{name}.txt", swapped, ["later"]).file("classes.txt", "dog\ncat"),
}


@pytest.mark.parametrize("format", SECOND_ROUNDS)
def test_two_formats_on_different_images_are_one_set(format, tmp_path):
    drawing = Drawing(tmp_path, TWO_ROUNDS).images("images/{name}.jpg").sidecars("images/{name}.xml", voc, ["train"])
    as_one_split(SECOND_ROUNDS[format](drawing)).check(data := read(tmp_path), "detect")
    assert not data.problems and not data.unused


def test_two_formats_that_disagree_on_an_image_are_refused(tmp_path):
    drawing = Drawing(tmp_path, FLAT).images("{name}.jpg").sidecars("{name}.xml", voc)
    drawing.sidecars("{name}.json", lambda each: rectangles(each) | {"shapes": rectangles(each)["shapes"][:1]})
    drawing.check(follow(tmp_path, "more than one part", choice=1), "detect")


def test_polygons_join_masks_of_other_images_with_classes_matched_by_name(tmp_path):
    drawing = (
        Drawing(tmp_path, TWO_ROUNDS).images("images/{name}.jpg", ["train"]).masks("masks/{name}.png", splits=["train"])
    )
    drawing.images("new/{name}.jpg", ["later"]).sidecars("new/{name}.json", labelme, ["later"])
    assert "labelme labels of 4 more images are not used" in causes(read(tmp_path, "segment"))
    as_one_split(drawing.file("classes.txt", "background\ncat\ndog"))
    drawing.check(read(tmp_path, "segment"), "segment")
    data = read(tmp_path)
    drawing.check(data, "segment", [data.classes.index(name) for name in ("background", *NAMES)])


def test_class_folders_that_cannot_join_the_labels_are_a_problem(tmp_path):
    drawing = (
        Drawing(tmp_path, TWO_ROUNDS).images("boxed/{name}.jpg", ["train"]).sidecars("boxed/{name}.xml", voc, ["train"])
    )
    drawing.images("{label}/{name}.jpg", ["later"])
    assert "4 images in folders that may be classes are not used" in (said := causes(read(tmp_path)))
    assert read(tmp_path, **offers(said)[0]).classes == NAMES


def test_a_flag_counts_for_the_data_in_which_it_names_something(tmp_path):
    drawing = (
        Drawing(tmp_path, TWO_ROUNDS).images("old/{label}/{name}.jpg", ["train"]).images("new/{name}.jpg", ["later"])
    )
    drawing.table("new/a.csv", "file,animal,site", "{name}.jpg,{label},x", ["later"])
    both = [tmp_path / "old", tmp_path / "new"]
    as_one_split(drawing).check(follow(both, "several columns"), "classify")
    refusal(both, "has no column 'beast'", column="beast")
