"""The page, in a real browser."""

import base64
import csv
import io
import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect

import transom
from tests.helpers import COLOURS, noise, save, scene
from tests.inspection.parts import mvtec, part
from tests.serve.browsing import chromium, needs_chromium, visiting
from tests.serve.running import TOKEN, encoded, picture, serving
from transom.data.labels.objects import decode_mask
from transom.report.pages import data_url
from transom.tasks.answers.palette import class_colour

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def open_page(browser, trained):
    """`open_page(task)` gives the page and its model."""
    with ExitStack() as stack:

        def open_page(task, token=None, edit=lambda model: None, **context):
            model = transom.load(trained(task)[1])
            edit(model)
            url = stack.enter_context(serving(model, token, max_megapixels=4)).base_url
            page = stack.enter_context(visiting(browser, url, **context))
            expect(page.locator("#lock" if token else "#start")).to_be_visible()
            return page, model

        yield open_page


def choose(page, files):
    page.set_input_files(
        "#files", [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    )
    wait_for_answers(page)


def wait_for_answers(page):
    expect(page.locator("#picture")).to_be_visible()
    expect(page.locator("#progress")).to_have_attribute("aria-busy", "false")


def downloaded(page, button):
    with page.expect_download() as download:
        page.press(button, "Enter")
    return download.value.path().read_bytes()


def saved_rows(page):
    return list(csv.DictReader(io.StringIO(downloaded(page, "#save-csv").decode("utf-8-sig"))))


def on_screen(page):
    url = page.evaluate("document.querySelector('#picture').toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")).astype(int)


def at_pixel_centres(screen, height=64, width=80):
    return np.asarray(Image.fromarray(screen.astype(np.uint8)).resize((width, height), Image.Resampling.NEAREST), int)


def turned_files(tmp_path):
    """One scene, as files whose stored pixels a browser would show wrongly or not at all."""
    pixels = scene(0)[0]
    return {
        "upright.png": encoded(pixels),
        "turned.jpg": save(tmp_path / "a.jpg", np.rot90(pixels), orientation=6, quality=98, subsampling=0).read_bytes(),
        "turned.tif": save(tmp_path / "a.tif", np.rot90(pixels, -1), orientation=8).read_bytes(),
    }


def test_boxes_line_up_with_the_picture_however_it_is_stored(open_page, tmp_path):
    page, model = open_page("detect")
    for name, content in turned_files(tmp_path).items():
        choose(page, {name: content})
        objects = model.predict(content)[0]["objects"]
        expect(page.locator("#headline")).to_contain_text(f"{len(objects)} object")
        screen = on_screen(page)
        shown, mask = at_pixel_centres(screen), scene(0)[1]
        for label, colour in enumerate(("red", "green"), 1):
            assert abs(np.median(shown[mask == label], 0) - COLOURS[colour]).max() < 10
        x0, y0, x1, y1 = (np.array(objects[0]["box"]) * screen.shape[1] / 80).astype(int)
        for x in (x0, min(x1, screen.shape[1] - 1)):
            around = screen[(y0 + y1) // 2, max(0, x - 1) : x + 2]  # an edge between two screen pixels is blended
            assert abs(around - ImageColor.getrgb(class_colour(objects[0]["index"]))).max(1).min() < 4


def test_a_turned_heic_is_shown_upright(open_page):
    """The file is grey, with a red top left quarter once it is upright."""
    page, _ = open_page("segment")
    choose(page, {"a.heic": Path(__file__).with_name("turned.heic").read_bytes()})
    expect(page.locator("#caption")).to_contain_text("80 \N{MULTIPLICATION SIGN} 64")
    for box in page.locator("#rows input").all():
        box.uncheck()
    quarters = at_pixel_centres(on_screen(page), 2, 2).reshape(4, 3)
    assert abs(quarters - [COLOURS["red"], *[(128, 128, 128)] * 3]).max() < 10


def test_a_dropped_folder_gives_its_images(open_page, tmp_path):
    for name in ("10.png", "inner/3.png", "2.png", ".hidden.png"):
        save(tmp_path / "mine" / name, noise())
    page, _ = open_page("classify")
    session = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(tmp_path / "mine")], "dragOperationsMask": 1}
    for event in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event, "x": 200, "y": 200, "data": dragged})
    wait_for_answers(page)
    assert [row["image"] for row in saved_rows(page)] == ["mine/2.png", "mine/10.png", "mine/inner/3.png"]


def test_the_threshold_and_hidden_classes_decide_what_is_shown_and_saved(open_page):
    page, model = open_page("detect")
    choose(page, {"a.png": picture(0), "b.png": picture(1), "bad.png": b"text"})

    def check_csv(threshold, hidden=None):
        *rows, bad = saved_rows(page)
        found = [each for seed in (0, 1) for each in model.predict(picture(seed), threshold)[0]["objects"]]
        found, rows = [each for each in found if each["label"] != hidden], [row for row in rows if row["label"]]
        assert [row["label"] for row in rows] == [each["label"] for each in found]
        numbers = [[float(row[key]) for key in ("score", "x0", "y0", "x1", "y1")] for row in rows]
        np.testing.assert_allclose(numbers, [[each["score"], *each["box"]] for each in found], atol=1e-3)
        assert bad["image"] == "bad.png" and "not an image" in bad["note"]
        return len(rows)

    usual = check_csv(None)
    expect(page.locator("#faults")).to_contain_text("1 file of 3 could not be read")
    expect(page.locator("#fault-names li")).to_contain_text(["bad.png: is empty or not an image"])
    page.press("#threshold", "End")
    expect(page.locator("#headline")).to_have_text("No objects")
    bare = on_screen(page)
    page.press("#threshold", "Home")
    assert check_csv(0) >= usual > 0
    assert (on_screen(page) != bare).any()
    page.get_by_role("checkbox", name="red").press("Space")
    assert check_csv(0, hidden="red") > 0
    page.get_by_role("checkbox", name="green").press("Space")
    np.testing.assert_array_equal(on_screen(page), bare)
    page.get_by_role("radio", name="a.png").press("ArrowLeft")
    expect(page.locator("#caption")).to_contain_text("bad.png: is empty or not an image")
    page.press("#clear", "Enter")
    expect(page.get_by_role("button", name="Choose images")).to_be_focused()


@pytest.mark.parametrize("task", ["segment", "instances"])
def test_masks_cover_the_pixels_that_the_model_gave(open_page, task):
    page, model = open_page(task)
    choose(page, {"a.png": picture()})
    findings = model.predict(picture())[0].prediction.findings()
    boxes = page.locator("#rows input").all()
    for box in boxes:
        box.uncheck()
    bare = on_screen(page)
    boxes[0].check()
    masks = [
        decode_mask(each.outline, (64, 80)) for each in findings if str(each.label) == boxes[0].get_attribute("value")
    ]
    expected = np.any(masks, axis=0)
    tinted = at_pixel_centres(abs(on_screen(page) - bare)).any(2)
    assert expected.any() and tinted[expected].all()
    assert (tinted & ~expected).sum() <= (60 * len(masks) if task == "instances" else 0)  # under a box or its label
    saved = Image.open(io.BytesIO(downloaded(page, "#save-picture")))
    assert saved.width == 640 and (saved.height > 512) == (task == "segment")  # a key to the colours lies below


def test_a_classifier_shows_its_scores_doubt_and_grad_cam(open_page):
    page, model = open_page("classify")
    content = encoded(noise(colour=COLOURS["red"]))
    choose(page, {"a.png": content})
    top = model.predict(content)[0]["top"]
    expect(page.locator("#headline")).to_have_text(top[0]["label"])
    expect(page.locator("#rows .name")).to_have_text([each["label"] for each in top])
    plain = on_screen(page)
    with page.expect_request(f"**/explain?index={top[0]['index']}"):
        page.get_by_role("switch").press("Space")
    expect(page.locator("#heat-hint")).to_contain_text("brighter")
    assert (on_screen(page) != plain).any(2).mean() > 0.9
    with page.expect_request(f"**/explain?index={top[1]['index']}"):
        page.press("#heat-class", "ArrowDown")
    page.press("#threshold", "End")
    expect(page.locator("#headline")).to_have_text("Unsure")


def test_tags_start_at_their_own_thresholds(open_page):
    page, model = open_page("tag")
    choose(page, {"a.png": picture()})
    tags = [each["label"] for each in model.predict(picture())[0]["tags"]]
    assert [row["label"] for row in saved_rows(page) if row["label"]] == tags
    page.press("#threshold", "Home")
    expect(page.locator("#headline")).to_have_text(f"{len(model.classes)} tags")


def test_images_may_be_dropped_pasted_or_photographed(open_page):
    page, _ = open_page("classify")
    for event, name in (
        ("DragEvent('drop', {dataTransfer", "a.png"),
        ("ClipboardEvent('paste', {clipboardData", "b.png"),
    ):
        page.evaluate(f"""() => {{
            const files = new DataTransfer();
            files.items.add(new File([new Uint8Array({json.dumps(list(picture()))})], "{name}"));
            document.body.dispatchEvent(new {event}: files, bubbles: true}}));
        }}""")
        expect(page.locator("#caption")).to_contain_text(f"{name} · 80")
    page.get_by_role("button", name="Take a photo").press("Enter")
    expect(page.get_by_role("button", name="Take the photo")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#caption")).to_contain_text("photo-3.jpg · ")
    assert page.evaluate("document.querySelector('video').srcObject.active") is False


def test_names_stay_text_and_fit_a_phone(open_page):
    names = ['=1+1,"<img src=x onerror=alert(1)>"', "@" + "é猫" * 60, "-2"]

    def rename(model):
        model.classes[:] = names

    page, _ = open_page("classify", edit=rename, viewport={"width": 320, "height": 640}, is_mobile=True, has_touch=True)
    files = {f"+<b>{colour}{'x' * 80}.png": encoded(noise(colour=values)) for colour, values in COLOURS.items()}
    choose(page, files)
    expect(page.locator("h1")).to_have_text("<i>mine</i>")
    assert sorted(page.locator("#rows .name").all_text_contents()) == sorted(names)
    assert page.locator("img, b, i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert [(row["image"], row["label"]) for row in saved_rows(page)] == [
        (f"'{file}", f"'{name}") for file, name in zip(files, names, strict=True)
    ]
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Take a photo").tap()
    assert chooser.value.element.get_attribute("capture") == "environment"


def test_the_page_asks_for_a_token_and_keeps_it_out_of_urls(open_page):
    page, _ = open_page("classify", token=TOKEN)
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_contain_text("not the token")
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.locator("#start")).to_be_visible()
    choose(page, {"a.png": picture()})
    assert TOKEN not in "".join([*urls, page.url])


def test_an_image_far_from_the_training_size_shows_its_warning(open_page):
    page, _ = open_page("segment")
    choose(page, {"usual.png": picture(), "mosaic.png": picture(width=900, height=300)})
    for number, expected in ((1, "Warning: an image is 900x300"), (0, "")):
        page.locator("#thumbnails > *").nth(number).click()
        expect(page.locator("#warning")).to_be_visible(visible=bool(expected))
        expect(page.locator("#warning")).to_contain_text(expected)


def test_the_page_outlasts_a_restart_with_another_token_and_model(browser, trained):
    first, second = (transom.load(trained(task)[1]) for task in ("classify", "detect"))
    with ExitStack() as stack:
        with serving(first) as client:
            page = stack.enter_context(visiting(browser, client.base_url))
            expect(page.locator("#start")).to_be_visible()
            choose(page, {"a.png": picture(0)})
        page.set_input_files("#files", {"name": "b.png", "mimeType": "", "buffer": picture(1)})
        expect(page.locator("#offline")).to_contain_text("does not answer")
        with serving(second, TOKEN, port=client.base_url.port):
            expect(page.locator("#token")).to_be_focused()
            page.keyboard.type(f"{TOKEN}\n")
            wait_for_answers(page)
            expect(page.locator("#notice")).to_contain_text("another model")
            expected = [("a.png", first.predict(picture(0))[0].top[0]["label"])]
            expected += [("b.png", each["label"]) for each in second.predict(picture(1))[0].objects]
            assert [(row["image"], row["label"]) for row in saved_rows(page)] == expected
            page.locator("#thumbnails > *").first.click()
            expect(page.locator("#headline")).to_have_text(expected[0][1])
            expect(page.locator("#caption")).to_contain_text("earlier model")


def answer_with(page, **keys):
    """Give the page this answer in place of the model's."""
    page.route("**/predict?*", lambda route: route.fulfill(json=keys))


def test_in_a_crowd_on_a_phone_no_name_hides_a_box_and_a_tap_names_one(open_page):
    page, _ = open_page("detect", viewport={"width": 360, "height": 700}, is_mobile=True, has_touch=True)
    boxes = [[x, y, x + 7, y + 7] for x in range(1, 80, 8) for y in range(0, 64, 8)]
    crowd = [{"label": "red", "index": 0, "score": 0.99, "box": box} for box in boxes]
    crowd[9] |= {"label": "green", "index": 1}
    grey = data_url(Image.new("RGB", (80, 64), "grey"))
    answer_with(page, width=80, height=64, objects=crowd, picture=grey)
    choose(page, {"a.png": picture()})
    shown = at_pixel_centres(on_screen(page))
    assert all(abs(shown[y + 1 : y + 6, x + 1 : x + 6] - 128).max() < 5 for x, y, _, _ in boxes)
    scale = page.locator("#picture").bounding_box()["width"] / 80
    page.tap("#picture", position={"x": 12 * scale, "y": 11 * scale})
    expect(page.locator("#picked")).to_have_text("green, 99%")
    page.get_by_role("checkbox", name="green").tap()
    expect(page.locator("#headline")).to_have_text("79 objects, 1 hidden")
    answer_with(page, width=80, height=64, objects=crowd[:1], picture=grey)
    choose(page, {"b.png": picture()})
    expect(page.locator("#rows li")).to_have_text(["red1", "greenhidden"])


def test_an_anomaly_shows_its_verdict_score_heat_and_region(browser, small_backbone, tmp_path):
    small = {"bank_size": 256, "image_size": 96}
    transom.train(mvtec(tmp_path / "data"), tmp_path / "run", model=small_backbone, set=small)
    model, spoilt = transom.load(tmp_path / "run"), encoded(part(99, spot=(40, 90))[0])
    own = model.predict(spoilt)[0]
    with serving(model) as client, visiting(browser, client.base_url) as page:
        expect(page.locator("#start")).to_be_visible()
        choose(page, {"spoilt.png": spoilt, "good.png": encoded(part([1, 0])[0])})
        expect(page.locator("#headline")).to_have_text("Anomalous, in 1 region")
        bad, good = saved_rows(page)
        assert (bad["anomalous"], good["anomalous"], good["note"]) == ("yes", "no", "Good")
        numbers = [float(bad[key]) for key in ("score", "x0", "y0", "x1", "y1")]
        np.testing.assert_allclose(numbers, [own["score"], *own["regions"][0]["box"]], atol=2e-3)
        tinted = on_screen(page)
        page.press("#threshold", "End")
        expect(page.locator("#headline")).to_have_text("Good")
        assert at_pixel_centres(abs(tinted - on_screen(page)), 96, 128)[42:52, 92:102].any(2).all()
        page.get_by_role("switch").press("Space")
        heat = at_pixel_centres(on_screen(page), 96, 128)
        assert heat[47, 97, 0] > heat[47, :40, 0].mean() + 20
