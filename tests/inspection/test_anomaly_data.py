"""What is read as good, and what as anomalous."""

from collections import Counter
from pathlib import Path

import pytest

import transom
from tests.helpers import coco_set, write
from tests.inspection.parts import draw, mvtec
from transom.data.reading import read_data
from transom.data.splits.groups import group_by_names


def counts(data):
    assert data.kind == "anomalies"
    return {split: Counter(data.classes[each.label] for each in samples) for split, samples in data.splits.items()}


def test_mvtecs_layout_needs_no_flag_and_pairs_each_mask_within_its_kind(tmp_path):
    data = read_data(mvtec(tmp_path / "nut", good=4).parent)
    assert counts(data) == {"train": {"good": 4}, "test": {"good": 10, "anomalous": 8}}
    pairs = [(Path(each.file), Path(each.mask)) for each in data.samples() if each.label]
    assert all((mask.parent.name, mask.stem) == (image.parent.name, f"{image.stem}_mask") for image, mask in pairs)
    assert not data.unused and not data.problems


def test_several_products_are_never_mixed(tmp_path):
    mvtec(tmp_path / "nut", good=3), mvtec(tmp_path / "screw", good=3)
    with pytest.raises(transom.InputError, match="several products, nut, screw"):
        read_data(tmp_path)


@pytest.mark.parametrize("folder", [".", "good", "images", "line 3", "train", "train/OK"])
def test_one_folder_of_images_is_good(folder, tmp_path):
    draw(tmp_path / "data" / folder, 4, 0)
    assert counts(read_data(tmp_path / "data", "anomalies")) == {"train": {"good": 4}}


@pytest.mark.parametrize(
    "good, bad",
    [("good", "bad"), ("OK", "NG"), ("ok", "not_ok"), ("no-defect", "defect"), ("0", "1"), ("tiles", "Cracked")],
)
def test_the_good_class_is_known_by_its_name_and_not_by_its_size(good, bad, tmp_path):
    draw(tmp_path / good, 3, 0), draw(tmp_path / bad, 5, 1, bad=True)
    assert counts(read_data(tmp_path, "anomalies")) == {"train": {"good": 3, "anomalous": 5}}


def test_kinds_of_defect_are_not_taken_for_subjects(tmp_path):
    for seed, kind in enumerate(("ok", "dent", "hole", "rust", "scratch")):
        draw(tmp_path / kind, 5, seed, bad=kind != "ok")
    group_by_names(data := read_data(tmp_path, "anomalies"), [tmp_path])
    assert {each.group for each in data.samples()} == {None}


def test_names_that_do_not_say_which_is_good_are_refused(tmp_path):
    folders = draw(tmp_path / "monday", 3, 0), draw(tmp_path / "tuesday", 4, 1)
    with pytest.raises(transom.InputError, match=r"Name it `good`.*each of their folders as DATA"):
        read_data(tmp_path, "anomalies")
    assert counts(read_data(folders, "anomalies")) == {"train": {"good": 7}}
    assert counts(read_data([folders[0], draw(tmp_path / "defects", 2, 2)], "anomalies"))["train"]["anomalous"] == 2


def test_labels_beside_a_plain_folder_are_not_passed_over(tmp_path):
    draw(tmp_path / "table", 4, 0)
    write(tmp_path / "table/labels.csv", "image,label\n000.png,ok\n001.png,ok\n002.png,dent\n003.png,scratch\n")
    assert counts(read_data(tmp_path / "table", "anomalies")) == {"train": {"good": 2, "anomalous": 2}}
    boxes = read_data(coco_set(tmp_path / "coco", empty=(0, 1)), "anomalies")
    assert counts(boxes) == {"train": {"good": 2, "anomalous": 4}, "val": {"good": 2, "anomalous": 1}}
