"""A model that needs no training: it finds the pure red and pure green pixels of an image."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import save, snapshot
from transom.api.predicting.model import Model
from transom.data.labels.objects import encode_mask
from transom.data.reading import read_data
from transom.models.spec import ModelSpec
from transom.tasks.answers.classes import Ranking, Tags
from transom.tasks.answers.label_map import LabelMap
from transom.tasks.answers.objects import Objects

CLASSES = ["=1+1", "猫 <b>", "no"]


def painted(seed=0, height=45, width=61):
    """Red covers a ring and a speck, and green a triangle. Gives the pixels and the two masks."""
    shift = np.random.default_rng(seed).integers(0, 6, 2)
    y, x = np.mgrid[:height, :width] - shift[:, None, None]
    radius = np.hypot(y - 15, x - 14)
    red, green = ((radius > 4) & (radius < 11)) | ((y == 33) & (x == 3)), (x > 32) & (y < 30) & (x - 32 < y * 0.7)
    pixels = np.full((height, width, 3), 90, np.uint8)
    pixels[red], pixels[green] = (255, 0, 0), (0, 255, 0)
    pixels[-1, -1, 2] += seed % 100  # seeds that shift alike still give different photos
    return pixels, (red, green)


def _box(mask):
    ys, xs = mask.nonzero()
    return [xs.min() + 0.25, ys.min(), xs.max() + 1, ys.max() + 0.625]


class Scripted:
    batch_size = 4

    def __init__(self, name):
        """`detect 2` is a second round's model, which sees only green."""
        self.name, _, self.later = name.partition(" ")
        self.spec = ModelSpec(architecture="win_tiny", classes=CLASSES)
        self.predictor = self

    def prepare(self, image):
        image = image * 255 if image.is_floating_point() else image
        return (image[:2] > 200).numpy() & (image[2] < 60).numpy()

    def answer(self, prediction, threshold=None):
        return prediction

    def predict(self, run, prepared):
        return [self._one(masks) for masks in prepared]

    def _one(self, masks):
        labels = [label for label, mask in enumerate(masks) if mask.any() and (label or not self.later)]
        scores = [0.9, 0.6][: len(labels)]
        if self.name == "classify":
            return Ranking(labels or [2], scores or [0.2], unsure=not labels)
        if self.name == "tag":
            return Tags(labels, scores)
        if self.name == "segment":
            return LabelMap(np.select(list(masks), [0, 1], 2).astype(np.uint8))
        boxes = np.array([_box(masks[label]) for label in labels]).reshape(-1, 4)
        rles = [encode_mask(masks[label]) for label in labels] if self.name == "instances" else None
        return Objects.of(boxes, np.array(labels, int), np.array(scores), rles)


def scripted(name, **_):
    return Model(Scripted(name), None, "fp32", lambda images: {"logits": torch.zeros(1)})


def photo(path, seed=0):
    return save(path, painted(seed)[0])


def photos_in(folder, count=4, first=0):
    """`0.png`, `1.png` and so on, each with the red and green things in another place."""
    for index in range(count):
        save(folder / f"{index}.png", np.roll(painted(first + index)[0], first + index, 0))
    return folder


def visible(folder):
    return {path: content for path, (content, _) in snapshot(folder).items() if not path.name.startswith(".")}


def labels_read(folder, **options):
    """By each image's stem: its split, whether its labels are a guess, and their classes."""
    data = read_data(folder, **options)
    return {
        Path(sample.file).stem: (split, sample.guessed, [data.classes[label] for label in sample.labels()])
        for split, samples in data.splits.items()
        for sample in samples
    }


def guesses_in(folder, **options):
    return sorted(stem for stem, (_, guessed, _) in labels_read(folder, **options).items() if guessed)


def film(path, frames):
    av = pytest.importorskip("av")
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png", 10, width=61, height=45, pix_fmt="rgb24")
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(painted()[0])))
    return path
