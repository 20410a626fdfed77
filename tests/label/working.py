"""Photos to label, a real server on them, and a person at its routes."""

from contextlib import contextmanager

import numpy as np

from tests.helpers import COLOURS, noise, save, scene
from tests.serve.running import running, wait_until
from transom.data.dataset import IGNORE
from transom.web.label.opening import Options, open_project
from transom.web.label.saving.labels import ImageLabel
from transom.web.label.saving.record import ProjectRecord

REGIONS = ["ground", "red", "green"]


def coloured_photos(folder, each):
    """Each one's name starts with its class."""
    for at, (name, colour) in enumerate(COLOURS.items()):
        for number in range(each):
            save(folder / f"{name}-{number}.png", noise(seed=[7, at, number], colour=colour))
    return folder


def scene_photos(folder, count):
    """Each one's name is its seed."""
    for seed in range(100, 100 + count):
        save(folder / f"{seed}.png", scene(seed)[0])
    return folder


def scene_of(image):
    return scene(int(image["name"].partition(".")[0]))


def colour_label(image):
    return {"classes": [image["name"].partition("-")[0]]}


def box_label(image):
    return {"boxes": [{"name": REGIONS[label + 1], "box": box} for label, box in scene_of(image)[2]]}


def stroke_label(image):
    """Every eighth row of the true mask."""
    mask = scene_of(image)[1]
    return ImageLabel.of_mask(np.where(np.arange(len(mask))[:, None] % 8, IGNORE, mask), REGIONS).model_dump()


class Person:
    def __init__(self, client):
        self.client = client

    def get(self, path, **options):
        return self.client.get(path, params=options).raise_for_status().json()

    def post(self, path, **body):
        return self.client.post(path, json=body).raise_for_status().json()

    def next(self, **options):
        return self.get("/next", **options)["image"]

    def put(self, image, label):
        return self.client.put(f"/images/{image['id']}/label", json={"label": label, "base": image["version"]})

    def save(self, image, label):
        """The image with its new version."""
        return image | self.put(image, label).raise_for_status().json()

    def label(self, count, answer):
        return [self.save(image := self.next(), answer(image)) for _ in range(count)]

    def settled(self):
        """The status, once the model has nothing left to do."""
        wait_until(lambda: self.get("/status")["model"]["idle"])
        status = self.get("/status")
        assert status["model"]["error"] is None
        return status


@contextmanager
def labelling(photos, out, model, task="classify", port=0, token=None, **options):
    if not out.exists():
        out.mkdir()
        ProjectRecord(task=task, identity="seeded").write(out)
    with open_project(photos, out, Options(task, model=model, **options), token) as app, running(app, port) as client:
        yield Person(client)
