"""Predictions drawn on their images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from transom.data.dataset import IGNORE
from transom.data.labels.run_lengths import cropped
from transom.report.fonts import text_width, write_text
from transom.report.labels import LabelPlacer
from transom.tasks.answers.base import Legend, Prediction, Rle
from transom.tasks.answers.palette import class_colour

_LEGEND_ENTRIES = 24
_LONGEST_NAME = 40
_SMALLEST_TEXT = 10
_MASK_OPACITY = 110  # of 255
_LUMA = (0.299, 0.587, 0.114)


def _short(name: str) -> str:
    """ImageNet's names list synonyms after a comma."""
    return " ".join(name.partition(", ")[0].split())[:_LONGEST_NAME]


def _text_size(picture: Image.Image) -> int:
    return max(12, min(max(picture.size) // 50, min(picture.size) // 8))


class _Frame(NamedTuple):
    box: np.ndarray
    colour: str
    name: str
    score: float | None


class _Canvas:
    """`predictions.Canvas` in Pillow. Boxes are drawn last, since each label must keep clear of all of them."""

    def __init__(self, picture: Image.Image, image_size: tuple[int, int]) -> None:
        self.picture = picture
        self.scale = np.tile(np.divide(picture.size, image_size), 2)
        self.frames: list[_Frame] = []

    def tint(self, ids: np.ndarray) -> None:
        colours = Image.fromarray(ids).resize(self.picture.size, Image.Resampling.NEAREST)
        palette = [part for label in range(IGNORE) for part in ImageColor.getrgb(class_colour(label))]
        colours.putpalette(palette + [0] * 3)
        self.picture = Image.blend(self.picture, colours.convert("RGB"), 0.6)

    def fill(self, mask: Rle, colour: str) -> None:
        pixels, left, top = cropped(mask)
        if pixels.size:
            bounds = left, top, left + pixels.shape[1], top + pixels.shape[0]
            x0, y0, x1, y1 = (self.scale * bounds).round().astype(int).tolist()
            alpha = Image.fromarray(pixels * np.uint8(_MASK_OPACITY))
            self.picture.paste(colour, (x0, y0), alpha.resize((max(1, x1 - x0), max(1, y1 - y0))))

    def frame(self, box: Sequence[float], colour: str, name: str, score: float | None) -> None:
        self.frames.append(_Frame(self.scale * box, colour, _short(name), score))

    def finish(self) -> Image.Image:
        if self.frames:
            boxes = np.array([each.box for each in self.frames])
            typical_side = np.median((boxes[:, 2:] - boxes[:, :2]).prod(1)) ** 0.5
            largest = _text_size(self.picture)
            size = int(np.clip(typical_side / 4, max(_SMALLEST_TEXT, largest / 2), largest))
            pen, line = ImageDraw.Draw(self.picture), max(1, round(min(largest / 6, typical_side / 16)))
            for each in reversed(self.frames):
                pen.rectangle(each.box.tolist(), outline=each.colour, width=line)
            self._label(pen, LabelPlacer(boxes, self.picture.size), size)
        return self.picture

    def _label(self, pen: ImageDraw.ImageDraw, placer: LabelPlacer, size: int) -> None:
        """Every class is named once, which also explains its colour. Other labels shorten or go, to fit."""
        first_of_class = {each.name: index for index, each in reversed(list(enumerate(self.frames)))}
        firsts = set(first_of_class.values())
        for index in sorted(range(len(self.frames)), key=lambda index: index not in firsts):
            _, colour, name, score = self.frames[index]
            whole = name if score is None else f"{name} {score:.2f}"
            for text, insist in ((whole, False), (name, index in firsts)):
                if spot := placer.place(index, text_width(text, size) + size // 3, round(size * 1.25), insist):
                    pen.rectangle(spot, colour)
                    ink = "black" if np.dot(ImageColor.getrgb(colour), _LUMA) > 120 else "white"
                    write_text(pen, spot[0] + size // 6, (spot[1] + spot[3]) / 2, text, size, ink)
                    break


def _legend_strip(picture: Image.Image, legend: Legend) -> Image.Image:
    """A strip as wide as `picture`, or as its longest entry."""
    size, entries = _text_size(picture), [(colour, _short(text)) for colour, text in legend[:_LEGEND_ENTRIES]]
    column, row = max(text_width(text, size) for _, text in entries) + 3 * size, size * 3 // 2
    across = max(1, picture.width // column)
    strip = Image.new("RGB", (max(picture.width, column), math.ceil(len(entries) / across) * row + size // 2), "white")
    pen = ImageDraw.Draw(strip)
    for index, (colour, text) in enumerate(entries):
        x, y = index % across * column + size // 2, index // across * row + size // 2
        pen.rectangle((x, y, x + size, y + size), colour)
        write_text(pen, x + row, y + size / 2, text, size, "black")
    return strip


def _resized(image: Image.Image, longest: int | None, enlarge: bool) -> Image.Image:
    scale = longest / max(image.size) if longest else 1
    if scale >= 1 and not enlarge:
        return image.copy()
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), reducing_gap=2)


def draw(
    image: Image.Image,
    prediction: Prediction | None,
    classes: Sequence[str],
    longest: int | None = None,
    legend: bool = True,
    enlarge: bool = False,
    keep_size: bool = False,
) -> Image.Image:
    """The upright `image` with `prediction` on it, shrunk, or with `enlarge` also grown, to `longest` pixels.

    The legend goes under the picture, or with `keep_size` over its lower edge.
    """
    canvas = _Canvas(_resized(image, longest, enlarge), image.size)
    if prediction is None:
        return canvas.picture
    prediction.draw(canvas, classes)
    picture = canvas.finish()
    if not (legend and (entries := prediction.legend(classes))):
        return picture
    strip = _legend_strip(picture, entries)
    sheet = Image.new("RGB", picture.size if keep_size else (strip.width, picture.height + strip.height), "white")
    sheet.paste(picture)
    sheet.paste(strip, (0, max(sheet.height - strip.height, picture.height // 2)))
    return sheet
