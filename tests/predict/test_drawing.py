import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image, ImageColor

from transom.data.labels.objects import encode_mask
from transom.report import drawing, fonts
from transom.report.drawing import draw
from transom.tasks.answers.classes import Ranking, Tags
from transom.tasks.answers.objects import Objects
from transom.tasks.answers.palette import class_colour

GREY = Image.new("RGB", (640, 480), (90, 90, 90))
NAMES = ["black bishop", "white queen", "pawn"]


def objects(boxes, masks=None):
    return Objects.of(np.array(boxes, float), np.arange(len(boxes)) % 3, np.linspace(0.99, 0.4, len(boxes)), masks)


@pytest.fixture
def written(monkeypatch):
    texts = []
    monkeypatch.setattr(drawing, "write_text", lambda pen, x, y, text, *_: texts.append(text))
    return texts


def test_labels_leave_crowded_objects_in_view_and_name_every_class(written):
    boxes = [(x, y, x + 30, y + 30) for x in range(100, 500, 34) for y in range(100, 400, 34)]
    changed = (np.asarray(draw(GREY, objects(boxes), NAMES)) != 90).any(2)
    assert changed.shape == (480, 640)
    assert max(changed[y0 + 3 : y1 - 3, x0 + 3 : x1 - 3].mean() for x0, y0, x1, y1 in boxes) < 0.15
    assert all(any(text.startswith(name) for text in written) for name in NAMES)


def test_labels_do_not_swamp_tiny_objects():
    boxes = [(x, y, x + 4, y + 4) for x in range(10, 600, 90) for y in range(20, 470, 20)]
    assert (np.asarray(draw(GREY, objects(boxes), NAMES)) != 90).any(2).mean() < 0.04


def test_objects_with_room_get_their_name_and_score_even_at_an_edge(written):
    draw(GREY, objects([(0, 0, 200, 150), (560, 400, 640, 480)]), NAMES)
    assert written == ["black bishop 0.99", "white queen 0.40"]


@pytest.mark.parametrize("longest", [320, 640, 1280])
def test_a_mask_stays_on_its_pixels_at_any_size(longest):
    mask = np.zeros((480, 640), bool)
    mask[200:300, 100:400] = mask[300:340, 100:140] = True
    picture = draw(GREY, objects([(600, 0, 640, 30)], [encode_mask(mask)]), NAMES, longest, enlarge=True)
    tinted = np.asarray(picture.resize((640, 480), Image.Resampling.NEAREST))[..., 2] > 120
    assert picture.width == longest and np.array_equal(tinted[100:], mask[100:])


def test_a_legend_goes_below_or_keeps_the_size():
    tall, kept = (draw(GREY, Tags([1], [0.8]), NAMES, keep_size=keep) for keep in (False, True))
    assert tall.height > 480 and kept.size == GREY.size and tall.crop((0, 0, 640, 480)) == GREY
    assert all(
        ImageColor.getrgb(class_colour(1)) in dict(map(reversed, each.getcolors(1 << 16))) for each in (tall, kept)
    )


def test_names_are_shortened_only_while_they_stay_apart(written):
    long = "a very long name of a part, which goes on and on until its size: M"
    names = ["screw, M4", "screw, M6", "tabby, tabby cat", f"{long}4", f"{long}6"]
    draw(GREY, Tags(list(range(5)), [0.5] * 5), names)
    shown = [text.removeprefix("50.0% ") for text in written]
    assert shown[:3] == ["screw, M4", "screw, M6", "tabby"] and len(set(shown)) == 5 and max(map(len, shown)) <= 40


def test_a_system_font_supplies_the_glyphs_that_the_default_lacks(tmp_path, monkeypatch):
    """The font has one glyph, a solid square, for a character that is otherwise drawn as an empty frame."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0)), pen.lineTo((0, 900)), pen.lineTo((900, 900)), pen.lineTo((900, 0)), pen.closePath()
    builder.setupGlyphOrder([".notdef", "cat"])
    builder.setupCharacterMap({ord("猫"): "cat"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "cat": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "cat": (1000, 0)})
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": "Square", "styleName": "Regular"})
    builder.save(tmp_path / "square.ttf")
    (tmp_path / "broken.ttf").write_text("not a font")

    def ink(files):
        monkeypatch.setattr(fonts, "_system_fonts", lambda: [str(tmp_path / name) for name in files])
        fonts._file_for.cache_clear()
        picture = np.asarray(draw(GREY, Ranking([0], [0.5]), ["é猫"]))
        fonts._file_for.cache_clear()
        return (picture.max(2) < 30).sum()

    assert ink(["broken.ttf", "square.ttf"]) > ink([]) + 80
