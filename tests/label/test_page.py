"""Each kind of label, in a real browser."""

from contextlib import ExitStack

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.helpers import scene
from tests.label.working import REGIONS, coloured_photos, scene_photos
from tests.serve.browsing import chromium, needs_chromium, visiting
from transom.data.dataset import IGNORE
from transom.web.label.saving.labels import ImageLabel

pytestmark = needs_chromium
SMALL = {"viewport": {"width": 800, "height": 560}}
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


class Visitor:
    def __init__(self, page):
        self.page = page
        self.wait()

    def wait(self):
        expect(self.page.locator("#work")).to_have_attribute("aria-busy", "false")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait()

    def sees(self, **texts):
        for name, text in texts.items():
            expect(self.page.locator(f"#{name}")).to_contain_text(text)

    @property
    def name(self):
        return self.page.locator("#caption").text_content().partition(" · ")[0]

    def on_screen(self, x, y, zoom=1):
        """Where a pixel of an 80x64 scene is, once it is fitted and then zoomed about its middle."""
        area = self.page.locator("#picture").bounding_box()
        scale = zoom * min((round(area["width"]) - 16) / 80, (round(area["height"]) - 16) / 64)
        return area["x"] + area["width"] / 2 + (x - 40) * scale, area["y"] + area["height"] / 2 + (y - 32) * scale

    def drag(self, start, end, zoom=1):
        self.page.mouse.move(*self.on_screen(*start, zoom))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(*end, zoom), steps=2)
        self.page.mouse.up()

    def touch(self, *moments):
        """Each moment holds the fingers' places."""
        session = self.page.context.new_cdp_session(self.page)
        for at, fingers in enumerate([*moments, []]):
            points = [dict(zip("xy", self.on_screen(*each), strict=True), id=n) for n, each in enumerate(fingers)]
            kind = "touchStart" if not at else "touchMove" if fingers else "touchEnd"
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


@pytest.fixture
def visit(browser):
    with ExitStack() as stack:
        yield lambda person, screen=SMALL: Visitor(
            stack.enter_context(visiting(browser, person.client.base_url, **screen))
        )


def saved(person):
    """Each label by its image's name, the oldest first."""
    return {each["name"]: each["label"] for each in (person.get(f"/images/{id}") for id in person.get("/labelled"))}


def test_classes_by_key_by_guess_and_by_the_grid_with_undo_and_a_merge(session, photos, visit):
    coloured_photos(photos, 5)
    names = {"blue": "<b>sea", "green": "grass", "red": "rose"}
    with session(model="tag") as person:
        visitor = visit(person)
        visitor.sees(headline="Add a class")
        for name in names.values():
            visitor.page.keyboard.type(name)
            visitor.press("Enter")
        visitor.press("Escape")
        while len({label["classes"][0] for label in saved(person).values()}) < 3:
            visitor.press(str(list(names).index(visitor.name.partition("-")[0]) + 1))
            person.settled()
        visitor.press("s")
        visitor.sees(headline=names[visitor.name.partition("-")[0]] + "?", counts="1 skipped")
        visitor.press("Enter")
        before = saved(person)
        visitor.press("g")
        visitor.sees(headline="Untick")
        visitor.press("Enter")
        assert len(saved(person)) > len(before)
        assert all(label["classes"] == [names[name.partition("-")[0]]] for name, label in saved(person).items())
        visitor.press("z")
        assert saved(person) == before

        visitor.page.on("dialog", lambda dialog: dialog.accept())
        visitor.press("c")
        visitor.page.get_by_label("The name of rose").fill("Grass")
        visitor.press("Enter", "Escape")
        assert {label["classes"][0] for label in saved(person).values()} == {"<b>sea", "grass"}
        visitor.press("z")
        assert saved(person) == before


def test_tags_outlast_a_reload_a_restart_and_another_tab(session, photos, visit):
    scene_photos(photos, 3)
    with session("tag", "tag") as person:
        person.settled()
        first, second, port = visit(person), visit(person), person.client.base_url.port
        name = first.name
        assert second.name == name and person.next()["guess"] and not saved(person)
        first.press("x", "1", "3")
        first.page.on("dialog", lambda dialog: dialog.accept())
        first.page.reload()
        first.sees(headline="blue, red", saved="Not saved yet")
        second.press("x", "2")
    first.page.keyboard.press("Enter")
    first.sees(offline="does not answer", saved="Saving")
    with session("tag", "tag", port=port) as person:
        first.sees(saved=f"Saved {name}")
        second.press("Enter")
        second.sees(conflict="labelled elsewhere", headline="blue, red")
        assert saved(person)[name]["classes"] == ["blue", "red"]
        second.press("m")
        assert saved(person)[name]["classes"] == ["green"]


def test_boxes_are_accepted_drawn_moved_and_resized_at_any_zoom(session, photos, visit):
    scene_photos(photos, 3)
    with session("detect", "detect") as person:
        person.settled()
        visitor, guess = visit(person), person.next()["guess"]
        visitor.sees(headline="guessed")
        visitor.press("Enter")
        assert list(saved(person).values()) == [guess]
        name = visitor.name
        visitor.press("x", "2")
        visitor.drag((10, 10), (30, 40))
        visitor.drag((50, 50), (90, 30))  # past the edge
        visitor.drag((30, 40), (36, 44))  # a corner
        visitor.press("+")
        visitor.drag((20, 25), (24, 23), zoom=1.25)  # the whole box, which is still picked
        visitor.press("1", "d", "z", "Enter")
        boxes = saved(person)[name]["boxes"]
    assert [each["name"] for each in boxes] == ["red", "green"]
    np.testing.assert_allclose([each["box"] for each in boxes], [[14, 8, 40, 42], [50, 30, 80, 50]], atol=0.5)


def test_on_a_phone_strokes_teach_a_mask_and_a_pinch_paints_nothing(session, photos, visit):
    scene_photos(photos, 2)
    with session("segment", classes=REGIONS) as person:
        visitor = visit(person, PHONE)
        page, name = visitor.page, visitor.name
        _, truth, objects = scene(int(name[:3]))
        visitor.touch([(2, 63)], [(78, 63)])
        for label, (x0, y0, x1, y1) in objects:
            button = page.locator("#classes button").nth(label + 1)
            for _ in range(2):  # Chromium may take the first tap after a fast stroke as one that stops a fling
                button.tap()
                page.wait_for_timeout(400)
            expect(button).to_have_attribute("aria-pressed", "true")
            page.evaluate("scrollTo(0, 0)")
            visitor.touch([(x0 + 6, y0 + 6)], [(x1 - 6, y1 - 6)])
        visitor.touch([(35, 32), (45, 32)], [(25, 32), (55, 32)])
        page.get_by_role("button", name="Learn").tap()
        visitor.sees(saved="Saved")
        strokes = ImageLabel(**saved(person)[name]).mask((64, 80), REGIONS)
        painted = strokes != IGNORE
        assert 0.05 < painted.mean() < 0.25 and (strokes == truth)[painted].mean() > 0.97
        page.get_by_role("button", name="Take guess").tap()
        page.get_by_role("button", name="Save", exact=True).tap()
        expect(page.locator("#caption")).not_to_contain_text(name)
        whole = ImageLabel(**saved(person)[name]).mask((64, 80), REGIONS)
        assert IGNORE not in whole and (whole == strokes)[painted].all()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
