"""Drawn clips, and a detector of their squares that needs no training."""

from fractions import Fraction

import av
import numpy as np
import torch
from scipy import ndimage

from transom.api.predicting.model import Model
from transom.data.labels.objects import encode_mask
from transom.models.spec import ModelSpec
from transom.tasks.answers.objects import Objects

CLASSES = ["red", "=green, light", "blue"]
RED, GREEN, BLUE = range(3)
HEIGHT, WIDTH, SIDE = 90, 160, 16


def square(x, y, label=RED, score=0.9):
    """By its centre. Its brightness is its score."""
    return round(x), round(y), label, score


def picture(squares):
    """Each class has a channel of its own, so squares of different classes do not hide each other."""
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for x, y, label, score in squares:
        rows, columns = (slice(max(0, at - SIDE // 2), max(0, at + SIDE // 2)) for at in (y, x))
        pixels[rows, columns, label] = round(255 * score)
    return pixels


def clip(path, squares_at, times):
    """Without loss. `squares_at` takes a time in seconds."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png", round(1 / (times[1] - times[0])), width=WIDTH, height=HEIGHT)
        stream.codec_context.pix_fmt, stream.codec_context.time_base = "rgb24", Fraction(1, 600)
        for seconds in times:
            frame = av.VideoFrame.from_ndarray(picture(squares_at(seconds)), format="rgb24")
            frame.pts, frame.time_base = round(600 * seconds), Fraction(1, 600)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def steady(seconds, rate=10):
    return [index / rate for index in range(round(seconds * rate))]


class Squares:
    batch_size, threshold = 1, 0.5

    def __init__(self, name):
        self.name, self.spec = name, ModelSpec(architecture="win_tiny", classes=CLASSES)
        self.predictor, self.seen = self, 0

    def prepare(self, image):
        return image.numpy()

    def answer(self, prediction, threshold=None):
        return prediction.select(prediction.scores >= (self.threshold if threshold is None else threshold))

    def predict(self, run, prepared):
        self.seen += len(prepared)
        return [self._one(channels) for channels in prepared]

    def _one(self, channels):
        found = []
        for label, channel in enumerate(channels):
            parts, _ = ndimage.label(channel)
            for number, (rows, columns) in enumerate(ndimage.find_objects(parts), 1):
                box = columns.start, rows.start, columns.stop, rows.stop
                found.append((channel[rows, columns].max() / 255, label, box, parts == number))
        found.sort(key=lambda each: -each[0])
        scores, labels, boxes = (np.array([each[column] for each in found]) for column in range(3))
        masks = [encode_mask(each[3]) for each in found] if self.name == "instances" else None
        return Objects.of(boxes.reshape(-1, 4), labels, scores, masks)


def squares(name="detect", **_):
    return Model(Squares(name), None, "fp32", lambda images: {"logits": torch.zeros(1)})
