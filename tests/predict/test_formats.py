"""Each format is read here as its own tool reads it, and then by transom."""

import base64
import csv
import io
import json
from pathlib import Path
from urllib.parse import parse_qs, urlparse
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as oracle
from pycocotools.coco import COCO

import transom
from tests.helpers import save
from tests.predict.scripted import CLASSES, painted
from transom.data.dataset import Instance
from transom.data.labels.masks import read_mask
from transom.data.labels.objects import decode_mask, encode_mask
from transom.data.loading import load_for_scoring
from transom.outputs.prelabels.label_studio import brush_rle
from transom.outputs.prelabels.outlines import polygon
from transom.registry import labels_for

pytestmark = pytest.mark.usefixtures("by_task_name")


@pytest.fixture
def photos(tmp_path):
    """Two that share a stem, one stored on its side, and a blank one."""
    folder = tmp_path / "photos"
    save(folder / "a/1.png", painted(0)[0])
    save(folder / "b/1.bmp", painted(1)[0])
    save(folder / "c é.png", np.rot90(painted(2)[0]), orientation=6)
    save(folder / "d.png", np.zeros((45, 61, 3), np.uint8))
    return folder


NAMES = ["1", "1-2", "c é", "d"]


def filled(points, height, width):
    return oracle.decode(oracle.frPyObjects([np.ravel(points).tolist()], height, width))[..., 0] > 0


def brush_pixels(code):
    """Label Studio's run-length code, bit by bit."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in code))

    def take(count):
        return int(bits.read(count), 2)

    total, width, sizes, values = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)], []
    while len(values) < total:
        repeated, count = take(1), take(sizes[take(2)]) + 1
        values += [take(width)] * count if repeated else [take(width) for _ in range(count)]
    return np.array(values)


@settings(max_examples=150)
@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.booleans(), fill=st.nothing()))
def test_any_mask_is_one_exact_polygon_and_one_exact_brush(mask):
    assert np.array_equal(brush_pixels(brush_rle(encode_mask(mask)))[3::4], mask.ravel() * 255)
    assert np.array_equal(filled(polygon(Instance(0, outline=encode_mask(mask))), *mask.shape), mask)


def test_brush_code_splits_long_runs():
    mask = np.zeros((200, 190), bool)
    mask[100:, :], mask[3, 5] = True, True
    assert np.array_equal(brush_pixels(brush_rle(encode_mask(mask))).reshape(200, 190, 4)[..., 3], mask * 255)


@pytest.mark.parametrize("task", ["detect", "instances"])
@pytest.mark.parametrize("formats", ["coco", "yolo", "labelme", "coco yolo labelme label-studio csv overlay"])
def test_pre_labels_are_read_back_to_the_pixel(task, formats, photos, tmp_path):
    results = transom.predict(task, photos, out=tmp_path / "out", format=formats.split())
    transom.confirm(tmp_path / "out")
    checked = transom.check(tmp_path / "out")
    assert (checked["task"], checked["classes"]) == (task, CLASSES)
    assert bool(checked["unused"]) == (" " in formats)  # of several formats, only one is read
    data, split = load_for_scoring(tmp_path / "out", labels_for(task), "train", [])
    samples = {Path(sample.file).stem: sample for sample in data.splits[split]}
    for name, result in zip(NAMES, results, strict=True):
        assert np.array_equal(samples[name].image().permute(1, 2, 0), result.picture())
        for read, said in zip(samples[name].objects, result.objects, strict=True):
            assert data.classes[read.label] == said["label"]
            assert np.allclose(read.box, said["box"], atol=1e-4 if task == "detect" else 0.5)
            if task == "instances":
                assert np.array_equal(decode_mask(read.outline, (45, 61)), oracle.decode(said["mask"]))


@pytest.mark.parametrize("format", ["coco", "yolo", "labelme"])
def test_a_segmenters_pre_labels_are_read_back_to_the_pixel(format, photos, tmp_path):
    results = transom.predict("segment", photos, out=tmp_path / "out", format=format)
    data, split = load_for_scoring(tmp_path / "out", "masks", "train", [])
    samples = {Path(sample.file).stem: sample for sample in data.splits[split]}
    for name, result in zip(NAMES, results, strict=True):
        ids = read_mask(samples[name], data.mask_codes, data.colour_masks)
        assert np.array_equal(np.take(data.classes, ids), np.take(CLASSES, result.prediction.ids))


@pytest.mark.parametrize("task, labels", [("classify", {0}), ("tag", {0, 1})])
def test_flags_are_read_back(task, labels, photos, tmp_path):
    transom.predict(task, photos, out=tmp_path / "out", format="labelme")
    data, split = load_for_scoring(tmp_path / "out", labels_for(task), "train", [])
    first = next(sample for sample in data.splits[split] if Path(sample.file).stem == "1")
    assert {data.classes[label] for label in first.tags or [first.label]} == {CLASSES[label] for label in labels}


@pytest.mark.parametrize("task", ["instances", "segment"])
def test_coco_in_pycocotools(task, photos, tmp_path):
    transom.predict(task, photos, out=tmp_path, format="coco")
    coco = COCO(tmp_path / "annotations.json")
    assert [each["name"] for each in coco.cats.values()] == CLASSES and len(coco.imgs) == 4
    for seed in range(3):
        image = coco.imgs[seed + 1]
        assert (
            Image.open(tmp_path / "images" / image["file_name"]).size == (image["width"], image["height"]) == (61, 45)
        )
        found = {each["category_id"]: coco.annToMask(each) for each in coco.imgToAnns[seed + 1]}
        assert all(np.array_equal(found[label + 1], mask) for label, mask in enumerate(painted(seed)[1]))
    assert all(each["area"] == coco.annToMask(each).sum() for each in coco.anns.values())


def test_yolo_rows_are_centres_and_sizes_in_shares(photos, tmp_path):
    first = transom.predict("detect", photos, out=tmp_path / "out", format="yolo")[0]
    described = yaml.safe_load((tmp_path / "out/data.yaml").read_bytes())
    assert described["names"] == dict(enumerate(CLASSES))
    label, x, y, width, height = np.loadtxt(tmp_path / "out/labels/1.txt")[1]
    corners = np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2]) * (61, 45, 61, 45)
    assert label == 1 and np.allclose(corners, first.objects[1]["box"])
    assert (tmp_path / "out/labels/d.txt").read_text() == ""


def test_labelme_shapes_and_flags(photos, tmp_path):
    def first(task):
        transom.predict(task, photos, out=tmp_path / task, format="labelme")
        return json.loads((tmp_path / task / "images/1.json").read_bytes())

    document, (red, green) = first("instances"), painted(0)[1]
    assert (document["imagePath"], document["imageData"], document["imageWidth"]) == ("1.png", None, 61)
    ring, triangle = document["shapes"]
    (left, top), (right, bottom) = ring["points"]
    part = np.array(Image.open(io.BytesIO(base64.b64decode(ring["mask"])))) > 0
    assert ring["shape_type"] == "mask" and np.array_equal(part, red[top : bottom + 1, left : right + 1])
    assert triangle["shape_type"] == "polygon" and np.array_equal(filled(triangle["points"], 45, 61), green)
    assert list(first("classify")["flags"].values()) == [True, False, False]
    assert first("tag")["flags"] == dict(zip(CLASSES, [True, True, False], strict=True))


@pytest.mark.parametrize("task", ["classify", "tag", "segment", "detect", "instances"])
def test_label_studio_tasks_fit_their_interface(task, photos, tmp_path):
    results = transom.predict(task, photos, out=tmp_path, format="label-studio")
    image, control = ElementTree.parse(tmp_path / "label-studio.xml").getroot()
    assert [each.get("value") for each in control] == CLASSES and (control.get("choice") is not None) == (task == "tag")
    for entry, result in zip(json.loads((tmp_path / "label-studio.json").read_bytes()), results, strict=True):
        (file,) = parse_qs(urlparse(entry["data"][image.get("value")[1:]]).query)["d"]
        assert np.array_equal(Image.open(tmp_path / file), result.picture())
        regions, findings = entry["predictions"][0]["result"], result.prediction.findings()
        names = [name for region in regions for name in region["value"][control.tag.lower()]]
        assert names == [CLASSES[each.label] for each in findings]
        for region, finding in zip(regions, findings, strict=False):
            assert (region["from_name"], region["to_name"]) == (control.get("name"), image.get("name"))
            value = region["value"]
            if finding.outline:
                assert np.array_equal(
                    brush_pixels(value["rle"]).reshape(45, 61, 4)[..., 3] > 0, oracle.decode(finding.outline)
                )
            elif any(finding.box):
                corners = [value["x"], value["y"], value["x"] + value["width"], value["y"] + value["height"]]
                assert np.allclose(np.multiply(corners, (0.61, 0.45, 0.61, 0.45)), finding.box)


@pytest.mark.parametrize(
    "task, first, last",
    [
        (
            "classify",
            {"label": "'=1+1", "index": "0", "score": "0.9"},
            {"label": "unsure", "best_guess": "no", "score": "0.2"},
        ),
        ("tag", {"label": "'=1+1", "score": "0.9"}, {"label": "", "score": ""}),
        ("segment", {"label": "no", "index": "2"}, {"label": "no", "share": "1.0"}),
        ("instances", {"label": "'=1+1", "y1": "38.625"}, {"label": "", "y1": ""}),
    ],
)
def test_csv_lists_every_image_and_holds_no_formula(task, first, last, photos, tmp_path):
    results = transom.predict(task, photos, out=tmp_path / "out", format="csv")
    with (tmp_path / "out/predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(dict.fromkeys(row["image"] for row in rows)) == [result.image for result in results]
    assert first.items() <= rows[0].items() and last.items() <= rows[-1].items()
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["predictions.csv"]


@pytest.mark.parametrize(
    "task, options, cause",
    [
        ("classify", {"format": "coco"}, "use overlay, csv, folders, labelme, label-studio"),
        ("detect", {"format": "yollo"}, "Did you mean 'yolo'"),
        ("detect", {"format": "csv", "out": None}, "give --out"),
    ],
)
def test_a_format_that_cannot_be_written_leaves_nothing(task, options, cause, photos, tmp_path):
    with pytest.raises(transom.InputError, match=cause):
        transom.predict(task, photos, **{"out": tmp_path / "out"} | options)
    assert not (tmp_path / "out").exists()
