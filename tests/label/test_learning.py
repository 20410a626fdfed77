"""What is offered, what is guessed, and what the score is made of."""

import shutil

import av
import numpy as np
from PIL import Image

import transom
from tests.helpers import COLOURS, class_folders, noise, save, scene, write
from tests.label.working import REGIONS, box_label, colour_label, coloured_photos, scene_of, scene_photos, stroke_label
from tests.serve.running import wait_until
from transom.web.label.learning.choosing import varied, varied_and_doubtful
from transom.web.label.learning.learner import Learner
from transom.web.label.saving.labels import ImageLabel, id_of
from transom.web.label.saving.record import HIDDEN

NEW_NAMES = {"red": "a", "green": "b", "blue": "c"}  # that the starting model does not know


def renamed_colour(image):
    return {"classes": [NEW_NAMES[colour_label(image)["classes"][0]]]}


def test_varied_images_come_from_each_cluster_that_has_no_label():
    vectors = np.eye(4).repeat([30, 10, 5, 3], 0) + np.random.default_rng(0).normal(0, 0.03, (48, 4))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert vectors[varied(vectors, vectors[:1], 3)].argmax(1).tolist() == [1, 2, 3]
    many, doubts = np.tile(vectors, (4, 1)), np.repeat([0, 0, 1, 1], 48)
    assert min(varied_and_doubtful(many, many[:0], doubts, 10)) >= 96


def test_classes_are_learnt_and_held_out_images_neither_show_a_guess_nor_train(session, photos, monkeypatch):
    coloured_photos(photos, 16)
    fitted, fit = set(), Learner.fit

    def watched(self, labels, samples, earlier):
        fitted.update(map(id_of, samples))
        return fit(self, labels, samples, earlier)

    monkeypatch.setattr(Learner, "fit", watched)
    with session(classes="abc") as person:
        person.settled()
        first = [person.settled() and person.label(1, renamed_colour)[0] for _ in range(3)]
        assert len({image["name"].partition("-")[0] for image in first}) == 3
        person.settled()
        image = person.next()
        assert image["guess"]["classes"] == renamed_colour(image)["classes"]
        alike = person.get(f"/images/{image['id']}/alike")
        assert [colour_label(each) for each in alike[:5]] == [colour_label(image)] * 5
        images = first + person.label(29, renamed_colour)
        status, held = person.settled(), {image["id"] for image in images if image["held_out"]}
    assert len(held) >= 4 and all(image["guess"] is None for image in images if image["held_out"])
    assert fitted == {image["id"] for image in images} - held
    score = status["score"]
    assert (score["images"], score["value"]) == (len(held), 100) and score["interval"][0] < 75
    assert status["trend"]["verdict"] == "unclear"
    assert len(fitted) - 3 <= status["trend"]["labels"][1] <= len(fitted)  # it is renewed once labels grow by a tenth


def test_a_label_that_is_taken_back_is_forgotten(session, photos):
    coloured_photos(photos, 3)
    with session(classes="abc") as person:
        images = [person.save(person.next(), {"classes": [name]}) for name in "ab"]
        assert person.settled()["model"]["labels"] == 2
        person.save(images[1], None)
        assert person.settled()["model"]["labels"] is None and person.next()["guess"] is None


def test_a_few_strokes_teach_whole_masks(session, photos):
    scene_photos(photos, 6)
    with session("segment", classes=REGIONS) as person:
        person.label(3, stroke_label)
        person.settled()
        image = person.next()
    assert (ImageLabel(**image["guess"]).mask((64, 80), REGIONS) == scene_of(image)[1]).mean() > 0.85


def test_a_large_photo_gets_a_mask_of_its_own_size_from_its_newest_strokes(session, photos, monkeypatch):
    monkeypatch.setattr("transom.web.label.learning.sight._USUAL_SIDES", {"segment": 64})
    pixels, truth = (np.kron(each, np.ones((5, 5, 1)[: each.ndim], np.uint8)) for each in scene(0)[:2])
    save(photos / "large.png", pixels)
    with session("segment", classes=REGIONS) as person:
        image = person.next()
        for wanted in (truth, 2 - truth):
            image = person.save(image, ImageLabel.of_mask(wanted, REGIONS).model_dump())
            person.settled()
            guess = ImageLabel(**person.get(f"/images/{image['id']}")["guess"])
            assert (guess.mask(truth.shape, REGIONS) == wanted).mean() > 0.9


def test_a_trained_model_guesses_as_predict_does_and_then_learns_a_new_class(session, photos, trained):
    scene_photos(photos, 10)
    with session("detect", model="detect") as person:
        person.settled()
        image = person.next()
        own = transom.load(trained("detect")[1]).predict(photos / image["name"])[0]["objects"]
        assert own and [each["name"] for each in image["guess"]["boxes"]] == [each["label"] for each in own]
        np.testing.assert_allclose([each["box"] for each in image["guess"]["boxes"]], [e["box"] for e in own], atol=1)
        person.post("/classes", old="red", new="rouge")
        person.label(4, box_label)
        person.settled()
        assert {each["name"] for each in person.next()["guess"]["boxes"]} == {"rouge", "green"}


def test_a_wrong_label_comes_first_in_a_review_until_it_is_checked(session, photos):
    class_folders(photos, counts=[("train", 10), ("val", 2)], names="abc")
    (photos / "train" / "a" / "0.png").rename(photos / "train" / "b" / "wrong.png")
    with session() as person:
        person.post("/review")
        person.settled()
        image = person.next(order="review")
        assert (image["name"], image["guess"]["classes"]) == ("wrong.png", ["a"]) and image["reasons"]
        person.save(image, image["guess"])
        assert person.settled()["to_review"] == 35 and not person.next(order="review")["reasons"]


def test_copies_and_broken_files_are_not_offered(session, photos):
    for number in range(12):
        pattern = np.random.default_rng(number).integers(0, 255, (4, 4, 3), np.uint8)
        save(photos / f"red-{number}.png", Image.fromarray(pattern).resize((96, 96), Image.Resampling.BICUBIC))
    shutil.copy(photos / "red-0.png", photos / "red-same.png")
    save(photos / "red-smaller.jpg", Image.open(photos / "red-1.png").resize((80, 80)), quality=90)
    write(photos / "text.png", "text")
    (photos / "cut.png").write_bytes((photos / "red-2.png").read_bytes()[:300])
    with session(classes=["red"]) as person:
        person.label(12, colour_label)
        assert person.next() is None
        status = person.settled()
        assert sorted(line.partition(":")[0] for line in status["unreadable"]["first"]) == ["cut.png", "text.png"]
        assert (status["left"], status["near_copies"]) == (0, 1)
        person.post("/offer-again")
        assert person.next()["name"] in ("red-1.png", "red-smaller.jpg")


def test_a_video_gives_a_frame_of_each_scene(session, photos):
    photos.mkdir()
    with av.open(photos / "clip.mp4", "w") as file:
        stream = file.add_stream("mpeg4", 10, width=48, height=40)
        for colour in COLOURS.values():
            for _ in range(20):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((40, 48, 3), colour, np.uint8))))
        file.mux(stream.encode())
    with session(classes=["red"]) as person:
        person.settled()
        images = person.label(3, lambda _: {"classes": ["red"]})
        assert person.next() is None
    assert sorted(image["name"] for image in images) == [f"clip-{number:06d}.jpg" for number in (0, 20, 40)]


def test_features_stay_within_their_limit_and_are_used_again(session, photos, out, monkeypatch):
    scene_photos(photos, 12)
    monkeypatch.setattr("transom.web.label.opening._LEAST_GIGABYTES", 0)
    kept = []
    for _ in range(2):
        with session("segment", classes=REGIONS, cache_gigabytes=0.0003) as person:
            person.settled()
        kept.append({file.name: file.stat().st_mtime_ns for file in (out / HIDDEN / "features").iterdir()})
    assert kept[0] == kept[1] != {}
    with session("segment", cache_gigabytes=0.0003) as person:
        person.label(10, stroke_label)
        assert person.settled()["model"]["labels"] >= 6
    assert sum(file.stat().st_size for file in (out / HIDDEN / "features").iterdir()) <= 300_000


def test_labelling_goes_on_when_the_model_cannot_start(session, photos, monkeypatch):
    save(photos / "red-0.png", noise())

    def offline(*_):
        raise transom.InputError("the weights cannot be downloaded")

    monkeypatch.setattr("transom.web.label.learning.learner.pretrained_network", offline)
    with session(classes=["red"]) as person:
        wait_until(lambda: person.get("/status")["model"]["error"] == "the weights cannot be downloaded")
        person.label(1, colour_label)


def test_the_button_trains_on_the_labels_as_they_were(session, photos):
    coloured_photos(photos, 4)
    with session(classes="abc") as person:
        images = person.label(12, renamed_colour)
        person.post("/training", minutes=0.05)
        for image in images:
            person.save(image, None)
        wait_until(lambda: person.get("/status")["training"]["state"] != "running", 300)
        run = person.get("/status")["training"]
    assert run["state"] == "finished", run
    assert run["score"]["interval"][0] <= run["score"]["value"] and transom.load(run["run"]).classes == list("abc")
