"""No label is lost, and what is saved is what `train` reads."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import transom
from tests.helpers import COLOURS, class_folders, coco_set, mask_folders, noise, save, scene, snapshot, write
from tests.label.working import REGIONS, box_label, colour_label, coloured_photos, scene_of, scene_photos, stroke_label
from tests.serve.running import TOKEN
from transom.data.dataset import IGNORE
from transom.data.labels.masks import read_mask
from transom.data.loading import load_for_training
from transom.data.media.scan import scan
from transom.data.reading import read_data
from transom.web.label.opening import Options, open_project
from transom.web.label.saving.labels import ImageLabel, Photo, digest
from transom.web.label.saving.record import ProjectRecord
from transom.web.label.saving.store import Store

LABELS = {
    "classify": (list(COLOURS), lambda image: {"classes": [list(COLOURS)[int(image["name"][:3]) % 2]]}),
    "tag": (list(COLOURS), lambda image: {"classes": ["red"] * (int(image["name"][:3]) % 2)}),
    "detect": (REGIONS[1:], box_label),
    "segment": (REGIONS, stroke_label),
}


def read_back(folder):
    """Each image's labels by its bytes, as `train` reads them."""
    data, found = read_data(folder), {}
    for split in list(data.splits):
        scan(data, split)
    for sample in data.samples():
        if data.kind == "masks":
            ids = read_mask(sample, data.mask_codes, data.colour_masks)
            label = ImageLabel.of_mask(ids, data.classes)
        elif data.kind == "boxes":
            label = ImageLabel.of_objects(sample.objects, data.classes)
        else:
            label = ImageLabel(classes=sorted(data.classes[each] for each in sample.labels()))
        found[digest(sample.content())] = label
    return found


@pytest.mark.parametrize("task", LABELS)
def test_labels_read_back_and_outlast_a_restart(task, session, photos, out):
    (classes, answer), before = LABELS[task], snapshot(scene_photos(photos, 4))
    with session(task, classes=classes) as person:
        images = person.label(4, answer)
        assert person.next() is None
    wanted = {image["id"]: ImageLabel(**answer(image)) for image in images}
    assert read_back(out) == wanted
    assert transom.check(out)["task"] == task
    with session(task) as person:
        assert {
            each: ImageLabel(**person.get(f"/images/{each}")["label"]) for each in person.get("/labelled")
        } == wanted
    assert snapshot(photos) == before


def test_a_stale_tab_overwrites_nothing_and_a_repeated_save_is_harmless(session, photos, out):
    coloured_photos(photos, 1)
    with session(classes=COLOURS) as person:
        image = person.next()
        saved = person.save(image, {"classes": ["red"]})
        assert person.save(image, {"classes": ["red"]}) == saved  # its first answer was lost
        for label in ({"classes": ["blue"]}, None):
            refusal = person.put(image, label)
            assert (refusal.status_code, refusal.json()["label"]["classes"]) == (409, ["red"])
        person.save(saved, None)
        assert person.get("/labelled") == [] and not list(out.glob("*/*.png"))


class Killed(BaseException):
    pass


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_a_kill_before_any_write_leaves_whole_labels_and_a_merge_is_finished_later(task, tmp_path, monkeypatch):
    (classes, answer), files = LABELS[task], sorted(scene_photos(tmp_path / "photos", 3).iterdir())
    photos = [Photo(digest(file.read_bytes()), str(file), file.name, (64, 80), "train") for file in files]
    labels = {photo.id: ImageLabel(**answer({"name": photo.name})) for photo in photos}

    def counts(label, merged):
        return label.renamed(lambda name: "green" if merged and name == "red" else name).counts()

    (first := tmp_path / "first").mkdir()
    store, replace = Store(first, ProjectRecord(task=task)), os.replace
    for name in classes:
        store.add_class(name)
    for photo in photos[:2]:
        store.save(photo, labels[photo.id], None)
    for allowed in itertools.count():
        folder, writes = shutil.copytree(first, tmp_path / str(allowed)), itertools.count()
        store, confirmed = Store(folder, ProjectRecord.read(folder)), 2

        def dying(*paths, writes=writes, allowed=allowed):
            if next(writes) >= allowed:
                raise Killed
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying)
            try:
                store.save(photos[2], labels[photos[2].id], None)
                confirmed = 3
                store.rename_class("red", "green")
                break
            except Killed:
                pass
        found = read_back(folder)
        assert len(found) == confirmed and all(
            counts(found[each], True) == counts(labels[each], True) for each in found
        )
        merged = "red" not in Store(folder, ProjectRecord.read(folder)).classes
        assert all(label.counts() == counts(labels[each], merged) for each, label in read_back(folder).items())
    assert allowed > 5
    assert {each: label.counts() for each, label in read_back(folder).items()} == {
        each: counts(label, True) for each, label in labels.items()
    }


def test_a_full_disk_is_said_and_the_earlier_label_stays(session, photos, monkeypatch):
    coloured_photos(photos, 1)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with session(classes=COLOURS) as person:
        image = person.save(person.next(), {"classes": ["red"]})
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            refusal = person.put(image, {"classes": ["blue"]})
        assert refusal.status_code == 507 and "No space" in refusal.json()["detail"]
        assert person.get(f"/images/{image['id']}")["label"]["classes"] == ["red"]
        person.save(image, {"classes": ["blue"]})


def test_masks_keep_their_classes_when_the_list_changes(session, photos, out):
    scene_photos(photos, 2)
    with session("segment", classes=["unused", *REGIONS]) as person:
        images = person.label(2, stroke_label)
        person.post("/classes", old="unused")
        person.post("/classes", old="red", new="rouge: 猫")
        assert person.client.post("/classes", json={"old": "green"}).status_code == 422
    found = read_back(out)
    for image in images:
        ids = found[image["id"]].mask((64, 80), ["ground", "rouge: 猫", "green"])
        assert (ids[::8] == scene_of(image)[1][::8]).all() and (ids[1::8] == IGNORE).all()
    with session("segment", classes=REGIONS) as person:
        assert [each["name"] for each in person.get("/status")["classes"]] == ["ground", "rouge: 猫", "green"]


def test_a_held_out_image_of_a_class_that_nothing_teaches_does_not_stop_train(session, photos, out):
    coloured_photos(photos, 10)
    with session(classes=[*COLOURS, "rare"]) as person:
        person.label(20, colour_label)
        image = person.next()
        assert image["held_out"]
        person.save(image, {"classes": ["rare"]})
    assert all(image["id"] not in each.file for each in load_for_training(out).splits["train"])


@pytest.mark.parametrize(
    ("task", "label", "cause"),
    [
        ("detect", {"boxes": [{"name": "red", "box": [0, 0, 81, 9]}]}, "leaves the image"),
        ("detect", {"boxes": [{"name": "mauve", "box": [0, 0, 9, 9]}]}, "no class 'mauve'"),
        ("segment", {"classes": ["red"], "runs": [1, 10**12]}, "cover the 80x64 image"),
        ("segment", {"runs": [0, 64 * 80]}, "at least one stroke"),
    ],
)
def test_a_wrong_label_is_refused(task, label, cause, tmp_path):
    file, store = save(tmp_path / "a.png", scene(0)[0]), Store(tmp_path, ProjectRecord(task=task))
    store.add_class("red")
    with pytest.raises(transom.InputError, match=cause):
        store.save(Photo(digest(file.read_bytes()), str(file), "a.png", (64, 80), "train"), ImageLabel(**label), None)


def test_access_is_as_for_serve_and_images_go_only_by_id(session, photos):
    coloured_photos(photos, 1)
    with session(classes=COLOURS) as person:
        image, change = person.next(), {"label": {"classes": ["red"]}, "base": None}
        for header, status in (({"Origin": "http://other.example"}, 403), ({"If-Match": '"other"'}, 412)):
            assert person.client.put(f"/images/{image['id']}/label", json=change, headers=header).status_code == status
        assert person.client.get(f"/images/{image['name']}/picture").status_code == 404
        assert person.get("/labelled") == []
    with session(token=TOKEN) as person:
        assert person.client.get(f"/images/{image['id']}/picture").status_code == 401


def test_a_wrong_place_for_the_labels_is_refused(photos, out, session, tmp_path):
    before = snapshot(coloured_photos(photos, 1))
    with session(classes=COLOURS) as person:
        person.label(1, colour_label)
    for folder, task, cause in (
        (photos / "labels", None, "never written to"),
        (write(tmp_path / "other" / "notes.txt", "mine").parent, None, "already holds other files"),
        (out, "detect", "holds labels for the task classify"),
    ):
        with pytest.raises(transom.InputError, match=cause):
            transom.label(photos, out=folder, task=task, port=0)
    assert snapshot(photos) == before


def test_check_on_unlabelled_photos_points_here(photos):
    with pytest.raises(transom.InputError, match="transom label"):
        transom.check(scene_photos(photos, 3))


def with_a_crowd(document, split):
    document["annotations"][0]["iscrowd"] = 1


@pytest.mark.parametrize("make", [class_folders, mask_folders, lambda root: coco_set(root, with_a_crowd, masks=False)])
def test_a_labelled_set_is_taken_in_whole_and_only_once(make, photos, out):
    wanted = read_back(make(photos))
    with open_project(photos, out, Options()):
        assert read_back(out) == wanted
    assert [len(each) for each in read_data(out).splits.values()] == [
        len(each) for each in read_data(photos).splits.values()
    ]
    next(file for file in out.glob("val/**/*.*") if file.suffix == ".json" or "Class" in file.parent.name).unlink()
    with open_project(photos, out, Options()):
        assert len(read_back(out)) == len(wanted) - 1


def test_a_set_with_no_split_holds_out_what_train_would(photos, out):
    class_folders(photos, counts=[("all", 8)])
    with open_project(photos / "all", out, Options()):
        ours, trains = (
            {each.content() for each in load_for_training(at).splits["val"]} for at in (out, photos / "all")
        )
    assert ours == trains and (out / "val").is_dir()


def test_guesses_that_nobody_checked_are_not_taken_in(photos, out, tmp_path, trained):
    transom.predict(trained("detect")[1], scene_photos(tmp_path / "new", 2), out=photos, format="labelme")
    with open_project(photos, out, Options()):
        assert not list(out.glob("[!.]*/*.json"))


def test_a_turned_photo_keeps_its_labels_on_their_pixels(session, photos, out):
    pixels, mask, _ = scene(0)
    save(photos / "é 猫.jpg", np.rot90(pixels), orientation=6, quality=98)
    save(photos / "other.png", noise(64, 80))
    with session("segment", classes=REGIONS) as person:
        person.label(2, lambda _: ImageLabel.of_mask(mask, REGIONS).model_dump())
    assert list(read_back(out).values()) == [ImageLabel.of_mask(mask, REGIONS)] * 2
    assert any(Path(each.file).name.startswith("é 猫-") for each in read_data(out).samples())
