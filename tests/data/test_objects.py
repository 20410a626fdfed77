import numpy as np
import pytest
from pycocotools import mask as oracle

import transom
from tests.helpers import coco_document, coco_set, save, scene, write
from transom.data.labels.objects import decode_mask, encode_mask
from transom.data.labels.run_lengths import run_totals
from transom.data.loading import load_for_training
from transom.registry import task_for

SPLITS = (("train", 6), ("val", 3))
EXPECTED = [[(("red", "green")[label], box) for label, box in scene([5, index])[2]] for index in range(6)]


def boxes(root):
    data = load_for_training(root)
    return [
        [(data.classes[each.label], tuple(round(value, 3) for value in each.box)) for each in sample.objects]
        for sample in data.splits["train"]
    ]


def yolo_set(root, polygons=False):
    for split, count in SPLITS:
        for index in range(count):
            pixels, _, objects = scene([len(split), index])
            save(root / split / "images" / f"{index}.png", pixels)
            rows = []
            for label, box in objects:
                x0, y0, x1, y1 = np.array(box) / [80, 64, 80, 64]
                values = (
                    [x0, y0, x1, y0, x1, y1, x0, y1] if polygons else [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
                )
                rows.append(" ".join([str(label), *(f"{value:.7f}" for value in values)]))
            write(root / split / "labels" / f"{index}.txt", "\r\n".join(rows))
    write(root / "data.yaml", "train: ../train/images\nval: ../val/images\ntest: ../test/images\nnames: [red, green]")
    return root


def voc_set(root, beside=False, difficult=0):
    for split, count in SPLITS:
        for index in range(count):
            pixels, _, objects = scene([len(split), index])
            image = save(root / "images" / split / f"{index}.png", pixels)
            text = "".join(
                f"<object><name>{('red', 'green')[label]}</name><difficult>{difficult * label}</difficult><bndbox>"
                f"<xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
                for label, (x0, y0, x1, y1) in objects
            )
            path = image.with_suffix(".xml") if beside else root / "annotations" / split / f"{index}.xml"
            write(path, f"<annotation><filename>stale.jpg</filename>{text}</annotation>")
    return root


@pytest.mark.parametrize(
    "make, task",
    [
        (coco_set, "instances"),
        (lambda root: coco_set(root, masks=False), "detect"),
        (yolo_set, "detect"),
        (lambda root: yolo_set(root, polygons=True), "instances"),
        (voc_set, "detect"),
        (lambda root: voc_set(root, beside=True), "detect"),
    ],
)
def test_every_format_gives_the_same_boxes(make, task, tmp_path):
    assert boxes(make(tmp_path)) == EXPECTED
    result = transom.check(tmp_path)
    assert (result["task"], result["splits"]["val"]["objects"]) == (task, 6)
    assert transom.check(tmp_path, task="detect")["task"] == "detect"


def test_every_form_of_outline_gives_the_same_pixels(tmp_path):
    def as_rle(document, split):
        for index, entry in enumerate(document["annotations"][:2]):
            mask = oracle.decode(oracle.frPyObjects(entry["segmentation"], 64, 80))[..., 0]
            runs = np.diff(np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=1)), prepend=0).tolist()
            entry["segmentation"] = {"size": [64, 80], "counts": runs} if index else encode_mask(mask)

    for root in (coco_set(tmp_path / "a"), coco_set(tmp_path / "b", as_rle), yolo_set(tmp_path / "c", polygons=True)):
        red, green = (
            decode_mask(each.outline, (64, 80)) for each in load_for_training(root).splits["train"][0].objects
        )
        assert np.array_equal(red + 2 * green, scene([5, 0])[1])


def test_coco_as_tools_write_it(tmp_path):
    def untidy(document, split):
        ids = {1: 90, 2: 7} if split == "train" else {1: 3, 2: 90}
        document["categories"] = [
            each | {"id": ids[each["id"]], "supercategory": "red"} for each in document["categories"]
        ]
        document["categories"].append({"id": 0, "name": "red", "supercategory": "none"})
        for image in document["images"]:
            image |= {"id": str(image["id"]), "file_name": f"D:\\export\\upload\\{image['file_name']}"}
        for entry in document["annotations"]:
            entry |= {"id": 1, "category_id": str(ids[entry["category_id"]]), "segmentation": [[]]}
            del entry["area"], entry["iscrowd"]

    path = coco_set(tmp_path, untidy) / "annotations" / "instances_train.json"
    write(path, "\ufeff" + path.read_text())
    write(path.with_name("captions_train.json"), {"images": [], "annotations": [{"caption": "x"}]})
    write(path.with_name("people_train.json"), {"images": [], "categories": [], "annotations": [{"keypoints": []}]})
    data = load_for_training(tmp_path)
    assert (task_for(data.kind), data.classes, boxes(tmp_path)) == ("detect", ["green", "red"], EXPECTED)
    assert [data.classes[each.label] for each in data.splits["val"][0].objects] == ["red", "green"]
    assert data.category_ids == {"train": {"green": 7, "red": 90}, "val": {"red": 3, "green": 90}}


def test_faulty_boxes_are_dropped_or_clipped_and_counted(tmp_path):
    def spoil(document, split):
        if split == "train":
            document["annotations"][0]["bbox"], document["annotations"][1]["bbox"] = [5, 5, 0, 9], [70, -4, 30, 20]

    assert boxes(coco_set(tmp_path, spoil))[0] == [("green", (70, 0, 80, 16))]
    causes = [problem["cause"] for problem in transom.check(tmp_path)["problems"]]
    assert len(causes) == 2 and "1 box with no area" in causes[0] and "clipped" in causes[1]


@pytest.mark.parametrize("orientation, turns", [(6, 1), (8, 3)])
@pytest.mark.parametrize("rle", [False, True])
def test_labels_for_the_stored_pixels_stay_on_their_objects(orientation, turns, rle, tmp_path):
    pixels, mask, _ = scene([5, 0])
    ys, xs = np.nonzero(stored := np.rot90(mask == 1, turns))
    x0, y0, x1, y1 = int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1

    def turn(document, split):
        if split == "train":
            document["images"][0] |= {"height": 80, "width": 64}
            outline = encode_mask(stored) if rle else [[x0, y0, x1, y0, x1, y1, x0, y1]]
            document["annotations"][:2] = [
                document["annotations"][0] | {"bbox": [x0, y0, x1 - x0, y1 - y0], "segmentation": outline}
            ]

    save(coco_set(tmp_path, turn) / "train/0.png", np.rot90(pixels, turns), orientation)
    (found,) = load_for_training(tmp_path).splits["train"][0].objects
    assert found.box == EXPECTED[0][0][1] and np.array_equal(decode_mask(found.outline, (64, 80)), mask == 1)


def test_difficult_objects_count_as_crowds(tmp_path):
    assert [each.crowd for each in load_for_training(voc_set(tmp_path, difficult=1)).splits["train"][0].objects] == [
        False,
        True,
    ]


def test_one_file_gets_a_validation_split(tmp_path):
    write(tmp_path / "result.json", coco_document(tmp_path, "images", 10))
    assert [split["images"] for split in transom.check(tmp_path)["splits"].values()] == [8, 2]


def test_a_split_with_no_usable_image_says_why(tmp_path):
    for path in (coco_set(tmp_path) / "val").iterdir():
        write(path, "")
    with pytest.raises(transom.InputError, match=r"val split has no usable image.*not an image"):
        transom.check(tmp_path)


def test_boxes_cannot_serve_instances(tmp_path):
    with pytest.raises(transom.InputError, match="no masks"):
        transom.check(yolo_set(tmp_path), task="instances")


def test_xml_entities_and_yaml_tags_do_nothing(tmp_path):
    write(
        voc_set(tmp_path / "voc") / "annotations/train/0.xml",
        '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>',
    )
    with pytest.raises(transom.InputError, match="entities"):
        transom.check(tmp_path / "voc")
    config = yolo_set(tmp_path / "yolo") / "data.yaml"
    write(
        config,
        config.read_text().replace("red", "no") + f"\ndownload: !!python/object/apply:os.mkdir ['{tmp_path}/made']",
    )
    assert transom.check(config)["classes"] == ["no", "green"] and not (tmp_path / "made").exists()


def test_a_yolo_label_file_that_matches_no_image_is_listed(tmp_path):
    labels = yolo_set(tmp_path) / "train/labels"
    write(labels / "classes.txt", "red\ngreen")
    (labels / "2.txt").rename(labels / "2.png.txt")
    strays = [each["file"] for each in transom.check(tmp_path)["problems"] if "matches no image" in each["cause"]]
    assert strays == [str(labels / "2.png.txt")]


def as_brush_masks(document, split):
    for entry in document["annotations"]:
        entry |= {"segmentation": encode_mask(decode_mask(entry["segmentation"], (64, 80))), "iscrowd": 1}


def test_cvats_brush_masks_are_objects_and_other_crowds_stay_crowds(tmp_path):
    def from_cvat(document, split):
        as_brush_masks(document, split)
        for entry in document["annotations"]:
            entry["attributes"] = {"occluded": False}

    result = transom.check(coco_set(tmp_path / "cvat", from_cvat))
    assert (result["task"], result["splits"]["train"]["crowds"]) == ("instances", 0)
    some = coco_set(
        tmp_path / "some", lambda document, _: as_brush_masks({"annotations": document["annotations"][:3]}, _)
    )
    assert transom.check(some)["splits"]["train"]["crowds"] == 3
    with pytest.raises(transom.InputError, match=r"every training object is marked as a crowd.*none is a target"):
        transom.check(coco_set(tmp_path / "all", as_brush_masks))


def test_run_totals_match_the_sizes_of_encoded_masks():
    generator = np.random.default_rng(0)
    masks = [generator.random(generator.integers(1, 300, 2)) < share for share in (0, 0.001, 0.1, 0.5, 0.999, 1) * 3]
    texts = [oracle.encode(np.asfortranarray(mask, np.uint8))["counts"].decode() for mask in masks]
    assert run_totals(texts).tolist() == [mask.size for mask in masks]


@pytest.mark.parametrize(
    "change, cause",
    [
        (
            lambda d: d["annotations"][0].update(segmentation={"size": [64, 80], "counts": [5, 9]}),
            "runs cover 14 pixels",
        ),
        (
            lambda d: d["annotations"][0].update(segmentation=encode_mask(np.eye(99)) | {"size": [64, 80]}),
            "runs cover 9801",
        ),
        (lambda d: d.update(annotations=None), '"annotations" is missing or not a list'),
        (lambda d: d["categories"][0].update(name=None), "empty or null name"),
        (lambda d: d["categories"][0].update(name=" "), "empty or null name"),
        (lambda d: d["annotations"][0].update(bbox=[1, "x"]), "malformed"),
    ],
)
def test_a_faulty_coco_file_is_named(change, cause, tmp_path):
    with pytest.raises(transom.InputError, match=rf"instances_train\.json.*{cause}"):
        transom.check(coco_set(tmp_path, lambda document, split: change(document)))


@pytest.mark.parametrize("name, start", [("annotations/instances_train.json", '{"images": '), ("data.yaml", "names: ")])
def test_a_file_nested_thousands_deep_is_named(name, start, tmp_path):
    write(coco_set(tmp_path) / name, start + "[\n" * 5000)
    with pytest.raises(transom.InputError, match=name.rpartition("/")[2]):
        transom.check(tmp_path)


def test_rare_classes_twin_boxes_and_spellings_are_listed(tmp_path):
    def spoil(document, split):
        document["categories"] += [{"id": 3, "name": "violet"}, {"id": 4, "name": "Red"}]
        if split == "train":
            document["annotations"][2]["category_id"] = 4
            document["annotations"].append(document["annotations"][0] | {"category_id": 3})

    result = transom.check(coco_set(tmp_path, spoil))
    assert result["splits"]["train"]["per_class"] == {"red": 6, "green": 6, "violet": 1}
    causes = [problem["cause"] for problem in result["problems"]]
    assert len(causes) == 3 and "read as one class" in causes[0] and "violet has only 1 object" in causes[1]
    assert "2 twin boxes" in causes[2]


def test_an_images_tags_are_its_objects_classes(tmp_path):
    data = load_for_training(coco_set(tmp_path, empty=[1]), "tags")
    assert (task_for(data.kind), [sample.tags for sample in data.splits["train"][:2]]) == ("tag", [(0, 1), ()])
