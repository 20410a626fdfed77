"""Predictions drawn on their images."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageOps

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
_HEAT_COLOURS = "#ffe000", "#ff0000"  # of the faintest and the strongest
_LUMA = (0.299, 0.587, 0.114)


def _cut(text: str) -> str:
    """In the middle, since long names tend to differ at one end."""
    text, half = " ".join(text.split()), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


@lru_cache(4)
def _short_names(classes: tuple[str, ...]) -> dict[str, str]:
    """ImageNet's names list synonyms after a comma. A name is shortened only as far as it stays unlike the others."""
    short = {name: " ".join(name.split()) for name in classes}
    for shorten in (_cut, lambda name: _cut(name.partition(", ")[0])):
        tried = {name: shorten(name) for name in short}
        uses = Counter(tried.values())
        short |= {name: text for name, text in tried.items() if uses[text] == 1}
    return short


def _shortened(text: str, names: dict[str, str]) -> str:
    """A legend's entry: a class's name, perhaps after a score and two spaces."""
    score, gap, name = text.partition("  ")
    return names.get(text) or (f"{score} {names[name]}" if gap and name in names else _cut(text))


def _text_size(picture: Image.Image) -> int:
    return max(12, min(max(picture.size) // 50, min(picture.size) // 8))


class _Frame(NamedTuple):
    box: np.ndarray
    colour: str
    name: str
    score: float | None
    track: int | None

    def texts(self) -> tuple[str, str, str]:
        """Its label in full, the least that names its class, and the least that is worth drawing."""
        if self.track is not None:
            return f"{self.name} #{self.track}", f"{self.name} #{self.track}", f"#{self.track}"
        return self.name if self.score is None else f"{self.name} {self.score:.2f}", self.name, self.name


def _write_label(pen: ImageDraw.ImageDraw, spot: Sequence[float], text: str, colour: str, size: int) -> None:
    pen.rectangle(spot, colour)
    ink = "black" if np.dot(ImageColor.getrgb(colour), _LUMA) > 120 else "white"
    write_text(pen, spot[0] + size // 6, (spot[1] + spot[3]) / 2, text, size, ink)


def _label_size(text: str, size: int) -> tuple[int, int]:
    return text_width(text, size) + size // 3, round(size * 1.25)


class _Canvas:
    """`Canvas` in Pillow. Boxes are drawn last, since each label must keep clear of all of them."""

    def __init__(self, picture: Image.Image, image_size: tuple[int, int], names: dict[str, str]) -> None:
        self.picture, self.names = picture, names
        self.scale = np.tile(np.divide(picture.size, image_size), 2)
        self.frames: list[_Frame] = []
        self.captions: list[tuple[np.ndarray, str, str]] = []

    def tint(self, ids: np.ndarray) -> None:
        colours = Image.fromarray(ids).resize(self.picture.size, Image.Resampling.NEAREST)
        palette = [part for label in range(IGNORE) for part in ImageColor.getrgb(class_colour(label))]
        colours.putpalette(palette + [0] * 3)
        self.picture = Image.blend(self.picture, colours.convert("RGB"), 0.6)

    def heat(self, values: np.ndarray) -> None:
        levels = Image.fromarray((255 * values).astype(np.uint8)).resize(self.picture.size, Image.Resampling.BILINEAR)
        self.picture.paste(ImageOps.colorize(levels, *_HEAT_COLOURS), mask=levels.point(lambda level: level // 2))

    def fill(self, mask: Rle, colour: str) -> None:
        pixels, left, top = cropped(mask)
        if pixels.size:
            bounds = left, top, left + pixels.shape[1], top + pixels.shape[0]
            x0, y0, x1, y1 = (self.scale * bounds).round().astype(int).tolist()
            alpha = Image.fromarray(pixels * np.uint8(_MASK_OPACITY))
            self.picture.paste(colour, (x0, y0), alpha.resize((max(1, x1 - x0), max(1, y1 - y0))))

    def frame(
        self, box: Sequence[float], colour: str, name: str, score: float | None, track: int | None = None
    ) -> None:
        self.frames.append(_Frame(self.scale * box, colour, self.names.get(name) or _cut(name), score, track))

    def path(self, points: Sequence[tuple[float, float]], colour: str, caption: str | None = None) -> None:
        scaled = self.scale[:2] * points
        ImageDraw.Draw(self.picture).line(scaled.ravel().tolist(), colour, max(2, _text_size(self.picture) // 8))
        if caption:
            self.captions.append((scaled[0], colour, caption))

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
        self._caption()
        return self.picture

    def _caption(self) -> None:
        """Each at its path's first point, whatever the objects do, so that it stays still in a video."""
        pen, size = ImageDraw.Draw(self.picture), _text_size(self.picture)
        placer = LabelPlacer(np.array([(*at, *at) for at, _, _ in self.captions]).reshape(-1, 4), self.picture.size)
        for index, (_, colour, text) in enumerate(self.captions):
            _write_label(pen, placer.place_in_column(index, *_label_size(text, size)), text, colour, size)

    def _label(self, pen: ImageDraw.ImageDraw, placer: LabelPlacer, size: int) -> None:
        """Every class is named once, which also explains its colour. Other labels shorten or go, to fit."""
        first_of_class = {each.name: index for index, each in reversed(list(enumerate(self.frames)))}
        firsts = set(first_of_class.values())
        for index in sorted(range(len(self.frames)), key=lambda index: index not in firsts):
            frame = self.frames[index]
            whole, named, least = frame.texts()
            last_try = (named, True) if index in firsts else (least, frame.track is not None)
            for text, insist in ((whole, False), last_try):
                if spot := placer.place(index, *_label_size(text, size), insist):
                    _write_label(pen, spot, text, frame.colour, size)
                    break


def _legend_strip(picture: Image.Image, legend: Legend, names: dict[str, str]) -> Image.Image:
    """A strip as wide as `picture`, or as its longest entry."""
    size, entries = (
        _text_size(picture),
        [(colour, _shortened(text, names)) for colour, text in legend[:_LEGEND_ENTRIES]],
    )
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
    names = _short_names(tuple(classes))
    canvas = _Canvas(_resized(image, longest, enlarge), image.size, names)
    if prediction is None:
        return canvas.picture
    prediction.draw(canvas, classes)
    picture = canvas.finish()
    if not (legend and (entries := prediction.legend(classes))):
        return picture
    strip = _legend_strip(picture, entries, names)
    sheet = Image.new("RGB", picture.size if keep_size else (strip.width, picture.height + strip.height), "white")
    sheet.paste(picture)
    sheet.paste(strip, (0, max(sheet.height - strip.height, picture.height // 2)))
    return sheet
