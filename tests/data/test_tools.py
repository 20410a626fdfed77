"""The shapes of labelme, CVAT and Label Studio, against masks drawn here."""

import base64
import io
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

import transom
from tests.data.drawing import HEIGHT, WIDTH, Drawing, cvat, label_studio, labelme, outline
from transom.data.labels.objects import decode_mask, outline_of
from transom.data.loading import load_for_training

YS, XS = np.mgrid[:HEIGHT, :WIDTH] + 0.5
RING = ((XS - 20) ** 2 + (YS - 15) ** 2 < 100) & ((XS - 20) ** 2 + (YS - 15) ** 2 > 20)  # within 10..30, 5..25
TWO_PARTS = (YS > 5) & (YS < 15) & (((XS > 2) & (XS < 10)) | ((XS > 20) & (XS < 30)))
UPRIGHT_OVAL = ((XS - 25) / 6) ** 2 + ((YS - 20) / 15) ** 2 < 1


def in_labelme(*shapes):
    return lambda d: d.sidecars(
        "{name}.json", lambda p: labelme(p) | {"shapes": [{"label": "cat"} | each for each in shapes]}
    )


def in_cvat(text):
    return lambda d: d.indexes("{split}.xml", lambda found: cvat(found, lambda _: text))


def in_label_studio(*results):
    return lambda d: d.indexes("{split}.json", lambda found: label_studio(found, lambda _: results))


def png_text(mask):
    Image.fromarray(mask.astype(np.uint8)).save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def cvat_runs(mask):
    return ", ".join(str(len(list(run))) for _, run in groupby(mask.ravel()))


def brush_bytes(mask):
    runs = [(255 * int(value), len(list(run))) for value, run in groupby(np.repeat(mask.ravel(), 4))]
    bits = f"{4 * mask.size:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}" + "".join(
        f"111{n - 1:016b}{v:08b}" for v, n in runs
    )
    return np.packbits(list(map(int, bits))).tolist()


def result(kind, **value):
    return {"id": "a", "type": kind, "value": value | {kind: ["cat"]}}


def first_object(tmp_path, draw):
    draw(Drawing(tmp_path).images("{name}.jpg"))
    data = load_for_training(tmp_path)
    (found,) = data.splits["train"][0].objects
    assert data.classes[found.label] == "cat"
    return found


@pytest.mark.parametrize(
    "draw, expected, slack",
    [
        (
            in_labelme({"shape_type": "mask", "points": [[10, 5], [29, 24]], "mask": png_text(RING[5:25, 10:30])}),
            RING,
            0,
        ),
        (
            in_labelme(*({"points": outline(x0, 5, x1, 15), "group_id": 0} for x0, x1 in ((2, 10), (20, 30)))),
            TWO_PARTS,
            0,
        ),
        (
            in_labelme({"shape_type": "circle", "points": [[20, 15], [26, 23]]}),
            (XS - 20) ** 2 + (YS - 15) ** 2 < 100,
            8,
        ),
        (
            in_cvat(
                f'<mask label="cat" rle="{cvat_runs(RING[5:25, 10:30])}" left="10" top="5" width="20" height="20"/>'
            ),
            RING,
            0,
        ),
        (
            in_cvat(
                "".join(
                    f'<polygon label="cat" group_id="3" points="{a},5;{b},5;{b},15;{a},15"/>'
                    for a, b in ((2, 10), (20, 30))
                )
            ),
            TWO_PARTS,
            0,
        ),
        (in_cvat('<ellipse label="cat" cx="25" cy="20" rx="15" ry="6" rotation="90"/>'), UPRIGHT_OVAL, 8),
        (in_label_studio(result("brushlabels", format="rle", rle=brush_bytes(RING))), RING, 0),
        (in_label_studio(result("polygonlabels", points=outline(4, 12.5, 20, 37.5))), TWO_PARTS & (XS < 15), 0),
        (in_label_studio(result("ellipselabels", x=50, y=50, radiusX=12, radiusY=37.5)), UPRIGHT_OVAL, 8),
    ],
)
def test_outlines_cover_the_right_pixels(draw, expected, slack, tmp_path):
    found = decode_mask(outline_of(first_object(tmp_path, draw)), (HEIGHT, WIDTH))
    assert np.count_nonzero(found != expected) <= slack


@pytest.mark.parametrize(
    "draw",
    [
        in_labelme(
            {"shape_type": "rectangle", "points": [[20, 30], [10, 10]]}, {"shape_type": "point", "points": [[1, 1]]}
        ),
        in_cvat(
            '<box label="cat" xtl="5" ytl="15" xbr="25" ybr="25" rotation="90"/><points label="cat" points="1,1"/>'
        ),
        in_label_studio(result("rectanglelabels", x=40, y=25, width=40, height=25, rotation=90)),
        in_label_studio(
            {"id": "a", "type": "rectangle", "value": {"x": 20, "y": 25, "width": 20, "height": 50}}, result("labels")
        ),
    ],
)
def test_boxes_in_any_order_and_turned(draw, tmp_path):
    found = first_object(tmp_path, draw)
    assert found.outline is None and found.box == pytest.approx((10, 10, 20, 30))


@pytest.mark.parametrize(
    "draw, cause",
    [
        (in_labelme({"points": [[1, 2], [3]]}), r"p00\.json: an entry is malformed"),
        (in_labelme({"points": outline(1, 1, 9, 9), "label": ""}), "empty or null name"),
        (lambda d: d.sidecars("{name}.json", labelme).file("p04.json", ""), r"p04\.json: not valid JSON"),
        (in_cvat('<mask label="cat" rle="1, 2" left="0" top="0" width="9" height="9"/>'), "runs cover 3 pixels"),
        (lambda d: d.file("a.xml", "<annotations><track/></annotations>"), "CVAT for images"),
        (in_label_studio(result("brushlabels", rle=[0, 0, 0, 1, 9, 9, 9])), "not the size of its image"),
    ],
)
def test_faults_are_named(draw, cause, tmp_path):
    draw(Drawing(tmp_path).images("{name}.jpg"))
    with pytest.raises(transom.InputError, match=cause):
        transom.check(tmp_path)


def test_a_cvat_project_has_its_splits_in_subsets(tmp_path):
    drawing = Drawing(tmp_path, val="validation").images("images/{Split}/{name}.jpg")
    text = cvat(drawing.pictures)
    for each in drawing.pictures:
        text = text.replace(f'name="{each.name}', drawing.path('subset="{Split}" name="{name}', each))
    drawing.file("annotations.xml", text).check(load_for_training(tmp_path), "detect")
