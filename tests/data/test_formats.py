"""Further formats, and numbers and cells that mean something else than they seem to."""

import csv
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.advice import causes, follow, offers, read, refusal
from tests.data.drawing import FLAT, HEIGHT, NAMES, WIDTH, Drawing, coco, json_lines, labelme, outline, voc, yolo
from tests.helpers import write
from transom.data.labels.masks import read_mask
from transom.data.labels.objects import decode_mask, encode_mask

SIDES = np.array([WIDTH, HEIGHT] * 2)


@pytest.fixture
def drawing(tmp_path):
    return Drawing(tmp_path, FLAT).images("images/{name}.jpg")


def sized(x0, y0, x1, y1):
    return [x0, y0, x1 - x0, y1 - y0]


def centred(x0, y0, x1, y1):
    return [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]


def corners(*box):
    return list(box)


def place(numbers):
    return dict(zip(("x", "y", "width", "height"), numbers, strict=True))


def as_csv(records):
    writer = csv.DictWriter(text := io.StringIO(), records[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in r.items()} for r in records)
    return text.getvalue()


def via_regions(each):
    return [
        {"shape_attributes": {"name": "rect"} | place(sized(*box)), "region_attributes": {"animal": NAMES[kind]}}
        for kind, *box in each.boxes
    ]


def via(pictures, regions=via_regions):
    return {
        f"{p.name}.jpg9": {"filename": f"{p.name}.jpg", "file_attributes": {}, "regions": regions(p)} for p in pictures
    }


def via_csv(pictures):
    whole = [({"filename": f"{p.name}.jpg", "file_attributes": {}, "region_count": 2}, p) for p in pictures]
    return as_csv(
        [
            start | {"region_shape_attributes": one["shape_attributes"], "region_attributes": one["region_attributes"]}
            for start, each in whole
            for one in via_regions(each)
        ]
    )


def create_ml(pictures):
    def objects(each):
        return [{"label": NAMES[kind], "coordinates": place(centred(*box))} for kind, *box in each.boxes]

    return [{"image": f"{each.name}.jpg", "annotations": objects(each)} for each in pictures]


def studio_flat(pictures, answer=None):
    def boxes(each):
        size = {"original_width": WIDTH, "original_height": HEIGHT}
        found = [(kind, (100 * np.array(sized(*box)) / SIDES).tolist()) for kind, *box in each.boxes]
        return {"label": [place(numbers) | size | {"rectanglelabels": [NAMES[kind]]} for kind, numbers in found]}

    return [
        {"annotation_id": p.number + 1, "annotator": 1, "id": p.number + 1, "lead_time": 2.5}
        | {"image": f"/data/upload/1/0f6142fb-{p.name}.jpg"}
        | (answer or boxes)(p)
        for p in pictures
    ]


def keras(pictures):
    boxes = (" ".join(",".join(map(str, [*box, kind])) for kind, *box in each.boxes) for each in pictures)
    return "".join(f"images/{each.name}.jpg {own}\n" for each, own in zip(pictures, boxes, strict=True))


EXPORTS = {
    "via_region_data.json": via,
    "via_project.json": lambda pictures: {"_via_settings": {}, "_via_img_metadata": via(pictures)},
    "via_version_1.json": lambda pictures: via(pictures, lambda each: dict(enumerate(via_regions(each)))),
    "via_export.csv": via_csv,
    "_annotations.createml.json": create_ml,
    "project-min.json": studio_flat,
    "project.csv": lambda pictures: as_csv(studio_flat(pictures)),
    "_annotations.txt": keras,
}


@pytest.mark.parametrize("file", EXPORTS)
def test_boxes_in_further_formats_are_right_to_the_pixel(file, drawing):
    drawing.indexes(file, EXPORTS[file]).file("_classes.txt", "cat\ndog")
    drawing.check(data := read(drawing.root), "detect")
    assert not data.problems


@pytest.mark.parametrize(
    "file, change",
    [
        ("project.csv", lambda text: text.replace("annotation_id", "Annotation Id").replace("lead_time", "LEAD TIME")),
        ("project.csv", lambda text: text + "Total,10,55,25,,\n"),
        ("_annotations.txt", lambda text: text.replace(",", ", ").replace("\n", ".0,\n")),
    ],
)
def test_exports_as_people_save_them_again(file, change, drawing):
    drawing.indexes(file, lambda pictures: change(EXPORTS[file](pictures))).file("_classes.txt", "cat\ndog")
    drawing.check(read(drawing.root), "detect")


def test_text_typed_over_label_studios_shapes_is_no_empty_image(drawing):
    records = studio_flat(drawing.pictures)
    records[2]["label"] = "to do"
    refusal(drawing.file("project.csv", as_csv(records)).root, "line 4: its label is not a list of shapes")


def test_one_hot_columns_from_numpy_with_a_row_of_totals(drawing):
    rows = "".join(f"{p.name},{1 - p.number % 2:.18e},{p.number % 2:.18e}\n" for p in drawing.pictures)
    drawing.file("a.csv", f"image,cat,dog\n{rows}Total,5,5").check(read(drawing.root), "classify")


def test_one_project_exported_twice_is_one_reading(drawing):
    drawing.indexes("via.json", via).indexes("via.csv", via_csv).check(read(drawing.root), "detect")


def test_create_ml_as_labelimg_writes_it(drawing):
    drawing.indexes("images/{name}.json", create_ml).check(read(drawing.root), "detect")


def test_via_with_several_attributes_asks_for_the_label(drawing):
    def regions(each):
        return [one | {"region_attributes": {"by": "me"} | one["region_attributes"]} for one in via_regions(each)]

    drawing.indexes("via.json", lambda pictures: via(pictures, regions))
    drawing.check(follow(drawing.root, "several columns"), "detect")


def test_label_studios_choices_in_a_csv(drawing):
    drawing.indexes("project.csv", lambda pictures: as_csv(studio_flat(pictures, lambda p: {"animal": p.label})))
    drawing.check(read(drawing.root), "classify")


def test_a_workbook_with_a_title_and_a_sheet_for_each_split(tmp_path):
    drawing, book = Drawing(tmp_path).images("images/{name}.jpg"), openpyxl.Workbook()
    book.active.append(["How we labelled"])
    for split in ("train", "val"):
        sheet = book.create_sheet(split.title())
        for row in [["Pets"], [], ["File", "Label"], *([p.name, p.number % 2] for p in drawing.of([split]))]:
            sheet.append(row)
    book.save(tmp_path / "data.xlsx")
    drawing.check(read(tmp_path), "classify", ["0", "1"])


def runs(mask):
    edges = np.flatnonzero(np.diff(np.pad(mask.ravel(), 1))) + 1
    edges[1::2] -= edges[::2]
    return " ".join(map(str, edges))


@pytest.mark.parametrize("order", [np.transpose, np.asarray])
@pytest.mark.parametrize("header", ["ImageId,ClassId,EncodedPixels", "id,cell_type,annotation"])
def test_run_lengths_down_columns_or_along_rows(header, order, drawing):
    drawing.table("train.csv", header, lambda p: [[p.name, NAMES[k], runs(order(p.mask == k + 1))] for k in (0, 1)])
    drawing.mask_values = 0, 1, 2
    drawing.check(read(drawing.root), "segment")
    drawing.check(read(drawing.root, "instances"), "instances")


def test_several_run_lengths_of_one_class_are_objects(drawing):
    drawing.table("train.csv", "id,rle", lambda p: [[p.name, runs(k == p.mask.T)] for k in (1, 2)])
    drawing.check(read(drawing.root), "instances", ["object"] * 2)
    refusal(drawing.root, "run lengths", task="classify", column="rle")


def test_run_lengths_past_the_image_are_refused(drawing):
    drawing.table("train.csv", "id,rle", lambda p: [[p.name, runs(np.pad(p.mask.T, 40) > 0)]])
    refusal(drawing.root, "line 2: its runs reach pixel.*only 50x40")


def test_the_decoder_agrees_with_cocos_own():
    from pycocotools import mask as reference

    generator = np.random.default_rng(0)
    for share in (0, 0.02, 0.5, 1):
        mask = (generator.random(generator.integers(1, 90, 2)) < share).astype(np.uint8)
        assert np.array_equal(decode_mask(reference.encode(np.asfortranarray(mask)), mask.shape), mask)
        assert np.array_equal(decode_mask(encode_mask(mask), mask.shape), mask)


def coco_with(change):
    def document(pictures):
        found = coco(pictures)
        for each in found["annotations"]:
            x, y, width, height = each["bbox"]
            each |= change(x, y, x + width, y + height)
        return found

    return document


COCO_BOXES = {
    "shares": lambda *box: {"bbox": (sized(*box) / SIDES).tolist()},
    "corners": lambda *box: {"bbox": box},
    "corners in shares": lambda *box: {"bbox": (box / SIDES).tolist()},
    "centres, as the outline shows": lambda *box: {
        "bbox": centred(*box),
        "segmentation": [np.ravel(outline(*box)).tolist()],
    },
}


@pytest.mark.parametrize("form", COCO_BOXES)
def test_coco_boxes_in_another_form_are_read_and_never_only_clipped(form, drawing):
    drawing.indexes("annotations.json", coco_with(COCO_BOXES[form])).check(
        data := read(drawing.root, "detect"), "detect"
    )
    assert "are read as" in causes(data) and "clipped" not in causes(data)


def test_coco_corners_with_y_first_are_refused(drawing):
    swapped = coco_with(lambda x0, y0, x1, y1: {"bbox": [y0, x0, y1, x1], "area": (x1 - x0) * (y1 - y0)})
    refusal(drawing.indexes("annotations.json", swapped).root, "perhaps y comes before x")


def test_a_fifth_number_in_a_coco_box_is_refused_unless_it_is_zero(drawing):
    drawing.indexes("annotations.json", coco_with(lambda *box: {"bbox": [*sized(*box), 30]}))
    refusal(drawing.root, "more than four numbers")
    drawing.indexes("annotations.json", coco_with(lambda *box: {"bbox": [*sized(*box), 0]}))
    drawing.check(read(drawing.root), "detect")


def lying(x0, y0, x1, y1):
    """The box that a quarter turn about its centre makes into this one."""
    x, y, width, height = centred(x0, y0, x1, y1)
    return x - height / 2, y - width / 2, x + height / 2, y + width / 2


def test_cvats_turned_boxes_in_coco(drawing):
    turned = coco_with(lambda *box: {"bbox": sized(*lying(*box)), "attributes": {"rotation": 90.0}})
    drawing.indexes("annotations.json", turned).check(read(drawing.root), "detect")


def test_cvats_turned_boxes_in_voc(drawing):
    def document(each):
        box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
        turn = "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
        objects = (f"<object><name>{NAMES[k]}</name>{box.format(*lying(*b))}{turn}</object>" for k, *b in each.boxes)
        return f"<annotation>{''.join(objects)}</annotation>"

    drawing.sidecars("Annotations/{name}.xml", document).check(read(drawing.root), "detect")


def test_rolabelimgs_turned_boxes(drawing):
    def document(each):
        box = "<robndbox><cx>{0}</cx><cy>{1}</cy><w>{3}</w><h>{2}</h><angle>1.5707963</angle></robndbox>"
        objects = (f"<object><name>{NAMES[k]}</name>{box.format(*centred(*b))}</object>" for k, *b in each.boxes)
        return f"<annotation>{''.join(objects)}</annotation>"

    drawing.sidecars("images/{name}.xml", document).check(read(drawing.root), "detect")


def test_a_list_of_classes_may_have_the_images_names(tmp_path):
    drawing = Drawing(tmp_path, {"train": 2}).images("{label}.jpg").sidecars("{label}.xml", voc)
    drawing.file("labelmap.txt", "cat:1,0,0::\ndog:0,1,0::").check(read(tmp_path), "detect")


def test_yolo_rows_with_the_score_second_or_last(drawing):
    for rows in (
        lambda p: "".join(f"{r[0]} 0.87{r[1:]}\n" for r in yolo(p).splitlines()),
        lambda p: yolo(p, lambda _: [0.87]),
    ):
        drawing.sidecars("labels/{name}.txt", rows).check(read(drawing.root), "detect", ["0", "1"])


def test_yolos_turned_boxes_are_boxes(drawing):
    def diamonds(each):
        for kind, x0, y0, x1, y1 in each.boxes:
            x, y = (x0 + x1) / 2, (y0 + y1) / 2
            yield " ".join(map(str, [kind, *np.array([x, y0, x1, y, x, y1, x0, y]) / np.tile(SIDES, 2)]))

    drawing.sidecars("labels/{name}.txt", lambda each: "\n".join(diamonds(each)))
    drawing.check(read(drawing.root), "detect", ["0", "1"])


def objects_of(each, key, form, names=NAMES):
    return {"bbox": [form(*box) for _, *box in each.boxes], key: [names[kind] for kind, *_ in each.boxes]}


@pytest.mark.parametrize("form", [sized, corners])
@pytest.mark.parametrize("key", ["category", "category_id", "labels", "class_id"])
def test_hugging_faces_objects_in_json_lines(key, form, drawing):
    drawing.indexes(
        "images/metadata.jsonl", json_lines(lambda p: {"objects": {"id": [7, 8]} | objects_of(p, key, form)})
    )
    drawing.check(read(drawing.root), "detect")


@pytest.mark.parametrize("form", [sized, corners])
def test_hugging_faces_objects_in_parquet(form, drawing, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    rows = [
        {"image": {"bytes": content, "path": ""}, "objects": objects_of(each, "category", form, [1, 0])}
        for content, each in drawing.by_content.items()
    ]
    features = {"objects": {"feature": {"bbox": {}, "category": {"names": NAMES[::-1]}}}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(
        pa.Table.from_pylist(rows, metadata=metadata), (root := tmp_path_factory.mktemp("set")) / "train.parquet"
    )
    drawing.check(read(root), "detect")


def test_cells_that_pack_boxes_are_never_classes(drawing):
    records = [record | {"animal": NAMES[n % 2]} for n, record in enumerate(create_ml(drawing.pictures))]
    drawing.file("annotations.csv", as_csv(records))
    refusal(drawing.root, "column annotations packs boxes", column="annotations")
    drawing.check(follow(drawing.root, "column annotations packs boxes.*Turi Create"), "classify")


@pytest.mark.parametrize("value", [lambda n: n * n + 3, lambda n: n / 7])
def test_measurements_are_never_classes(value, tmp_path):
    drawing = Drawing(tmp_path, {"train": 24}).images("{name}.jpg")
    drawing.table("train.csv", "id,target", lambda each: [[each.name, value(each.number)]])
    assert not offers(refusal(tmp_path, "column target holds measurements.*named ranges"))
    drawing.table("train.csv", "id,target", "{name},{label}").check(read(tmp_path), "classify")


def test_captions_are_never_classes(tmp_path):
    Drawing(tmp_path, {"train": 14}).images("{name}.jpg").table("a.csv", "image,label", "{name},plate AB{n}")
    refusal(tmp_path, "a different text for nearly every image")


def test_unsure_in_our_own_table_is_no_class(drawing):
    def row(each):
        return [
            [
                f"images/{each.name}.jpg",
                *(("unsure", "", "") if each.number > 7 else (each.label, each.number % 2, 0.9)),
            ]
        ]

    data = read(drawing.table("checked.csv", "image,label,index,score", row).root)
    assert data.classes == NAMES and len(list(data.samples())) == 8


def test_open_images_absent_labels(drawing):
    header = "ImageID,Source,LabelName,Confidence"
    drawing.table("labels.csv", header, lambda p: [[p.name, "human", name, int(name in p.tags)] for name in NAMES])
    drawing.check(read(drawing.root), "tag")
    drawing.check(read(drawing.root, "tag"), "tag")


def test_open_images_boxes_groups_and_names(drawing):
    def rows(each):
        return [[each.name, f"/m/0{kind}", 1, *(box / SIDES)[[0, 2, 1, 3]], kind] for kind, *box in each.boxes]

    drawing.table("bbox.csv", "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf", rows)
    drawing.file("class-descriptions-boxable.csv", "/m/00,cat\n/m/01,dog").check(data := read(drawing.root), "detect")
    assert {(data.classes[o.label], o.crowd) for s in data.samples() for o in s.objects} == {
        ("cat", False),
        ("dog", True),
    }


@pytest.mark.parametrize(
    "cell, cause", [("-1", "is -1, which beside both 0 and 1"), ("-1.0", "is -1, which beside"), ("n/a", "is 'n/a'")]
)
def test_an_odd_cell_among_one_hot_columns_is_named(cell, cause, drawing):
    def rows(odd):
        return lambda each: [[each.name, odd if each.number == 3 else 1 - each.number % 2, each.number % 2]]

    refusal(drawing.table("train.csv", "image,cat,dog", rows(cell)).root, f"line 5: cat {cause}.*rite 0 or 1")
    drawing.table("train.csv", "image,cat,dog", rows(0)).check(read(drawing.root), "classify")


def test_minus_one_beside_one_alone_is_a_no(drawing):
    drawing.table("a.csv", "image,cat,dog", lambda p: [[p.name, *(1 if name in p.tags else -1 for name in NAMES)]])
    drawing.check(read(drawing.root), "tag")


def test_the_advice_for_one_hot_columns_with_remarks_takes_them_all(drawing):
    drawing.table(
        "a.csv", "image,cat,dog,remarks", lambda p: [[p.name, 1 - p.number % 2, p.number % 2, "dim" * (p.number == 3)]]
    )
    drawing.check(follow(drawing.root, "several columns"), "classify")


def test_labelmes_ignore_and_background_shapes(drawing):
    def document(each):
        (_, x0, y0, _, _), found = each.boxes[0], labelme(each)
        hole, unknown = (x0 + 2, y0 + 2, x0 + 5, y0 + 5), (0, 38, WIDTH, HEIGHT)
        for label, (left, top, right, bottom), value in (("_background_", hole, 0), ("__ignore__", unknown, 255)):
            found["shapes"].append({"label": label, "points": outline(left, top, right, bottom)})
            each.mask[top:bottom, left:right] = value
        return found

    data = read(drawing.sidecars("images/{name}.json", document).root, "segment")
    assert data.classes == ["background", *NAMES] and read(drawing.root).classes == NAMES
    for sample in data.samples():
        assert np.array_equal(read_mask(sample, data.mask_codes, False), drawing.by_content[sample.content()].mask)


def test_labelmes_ignore_and_background_flags(drawing):
    def document(each):
        flags = {each.label: True, "_background_": each.number == 0, "__ignore__": each.number == 9}
        return labelme(each) | {"shapes": [], "flags": flags}

    write(drawing.root / "labels.txt", "__ignore__\n_background_\ncat\ndog")
    data = read(drawing.sidecars("images/{name}.json", document).root)
    assert (data.kind, data.classes, len(list(data.samples()))) == ("classes", NAMES, 9)
