"""The page, in a real browser."""

import base64
import csv
import io
import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect, sync_playwright

import transom
from tests.helpers import COLOURS, noise, save, scene
from tests.serve.running import TOKEN, encoded, picture, serving
from transom.data.labels.objects import decode_mask
from transom.tasks.answers.palette import class_colour

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def open_page(browser, trained):
    """`open_page(task)` gives the page and its model. No page may throw, break its policy or ask another host."""
    faults = []
    with ExitStack() as stack:

        def open_page(task, token=None, edit=lambda model: None, **context):
            model = transom.load(trained(task)[1])
            edit(model)
            url = str(stack.enter_context(serving(model, token, max_megapixels=4)).base_url)
            page = stack.enter_context(browser.new_context(**context)).new_page()
            page.on("pageerror", faults.append)
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
            page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
            page.goto(url)
            expect(page.locator("#lock" if token else "#start")).to_be_visible()
            return page, model

        yield open_page
    assert not faults


def choose(page, files):
    page.set_input_files(
        "#files", [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    )
    wait_for_answers(page)


def wait_for_answers(page):
    expect(page.locator("#picture")).to_be_visible()
    expect(page.locator("#save-csv")).to_be_enabled()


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
