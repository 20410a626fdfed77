"""Predictions drawn on their images."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from transom.data.dataset import IGNORE
from transom.data.objects import decode_mask
from transom.tasks.predictions import LabelMap, Objects, Prediction, Ranking

VERDICT_COLOURS = {"found": "#1a9850", "missed": "#f0a202", "false alarm": "#d7263d"}
_FIRST_COLOURS = "#4e9be6 #e6734e #f2d13c #8e6bd1 #e87bc0 #3fb36b #d7263d #9c7a4f #2748b8 #35d4d4 #b5e04a #7f7f7f"
_LEGEND_ENTRIES = 24


def class_colour(index: int) -> str:
    first = _FIRST_COLOURS.split()
    if index < len(first):
        return first[index]
    rgb = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.5 + 0.2 * (index % 3), 0.95 - 0.25 * (index % 2))
    return "#" + bytes(round(255 * part) for part in rgb).hex()


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def _font_for(picture: Image.Image) -> ImageFont.FreeTypeFont:
    return _font(max(12, max(picture.size) // 50))


def _short(name: str) -> str:
    return " ".join(name.partition(",")[0].split())[:40]


def _with_legend(picture: Image.Image, entries: Sequence[tuple[str, str]]) -> Image.Image:
    """Add a strip of (colour, text) under the picture."""
    font = _font_for(picture)
    unit = int(font.size)
    column = int(max((font.getlength(text) for _, text in entries), default=0)) + 3 * unit
    across = max(1, picture.width // column)
    height = picture.height + math.ceil(len(entries) / across) * unit * 3 // 2 + unit // 2
    sheet = Image.new("RGB", (max(picture.width, column), height), "white")
    sheet.paste(picture)
    pen = ImageDraw.Draw(sheet)
    for index, (colour, text) in enumerate(entries):
        x, y = index % across * column + unit // 2, picture.height + index // across * unit * 3 // 2 + unit // 2
        pen.rectangle((x, y, x + unit, y + unit), colour)
        pen.text((x + unit * 3 // 2, y + unit // 2), text, "black", font, anchor="lm")
    return sheet


def shown_classes(ids: np.ndarray) -> dict[int, float]:
    """The classes in a label map and their shares of it, largest first."""
    counts = Image.fromarray(ids).histogram()[:IGNORE]
    return {label: count / ids.size for label, count in sorted(enumerate(counts), key=lambda pair: -pair[1]) if count}


def _tint(picture: Image.Image, ids: np.ndarray) -> Image.Image:
    colours = Image.fromarray(ids).resize(picture.size, Image.Resampling.NEAREST)
    colours.putpalette([part for label in range(IGNORE) for part in ImageColor.getrgb(class_colour(label))] + [0] * 3)
    return Image.blend(picture, colours.convert("RGB"), 0.6)


def _outline(picture: Image.Image, objects: Objects, classes: Sequence[str], scale: float) -> Image.Image:
    picture, font = picture.copy(), _font_for(picture)
    pen, line = ImageDraw.Draw(picture), max(2, max(picture.size) // 300)
    # With one class, a colour for each object tells neighbours apart.
    colours = [class_colour(label if len(classes) > 1 else index) for index, label in enumerate(objects.labels)]
    colours = [VERDICT_COLOURS[verdict] for verdict in objects.verdicts] if objects.verdicts else colours
    for rle, colour in zip(objects.masks or (), colours, strict=False):
        alpha = Image.fromarray(decode_mask(rle, rle["size"]) * 120).resize(picture.size)
        picture.paste(colour, mask=alpha)
    for box, label, score, colour in list(
        zip(objects.boxes * scale, objects.labels, objects.scores, colours, strict=True)
    )[::-1]:
        pen.rectangle(box.tolist(), outline=colour, width=line)
        text = _short(classes[label]) + ("" if np.isnan(score) else f" {score:.2f}")
        corner = max(0, min(box[0], picture.width - font.getlength(text))), max(0, box[1] - font.size * 1.2)
        pen.rectangle((*corner, corner[0] + font.getlength(text), corner[1] + font.size * 1.2), colour)
        pen.text(corner, text, "black" if sum(ImageColor.getrgb(colour)) > 360 else "white", font)
    return picture


def draw(
    image: Image.Image,
    prediction: Prediction | None,
    classes: Sequence[str],
    longest: int | None = None,
    legend: bool = True,
) -> Image.Image:
    """The upright `image` with `prediction` on it, shrunk if need be to `longest` pixels."""
    picture = image.copy()
    if longest:
        picture.thumbnail((longest, longest))
    entries = []
    if isinstance(prediction, Objects):
        picture = _outline(picture, prediction, classes, picture.width / image.width)
    elif isinstance(prediction, LabelMap):
        picture = _tint(picture, prediction.ids)
        entries = [(class_colour(label), _short(classes[label])) for label in shown_classes(prediction.ids)]
    elif isinstance(prediction, Ranking):
        pairs = zip(prediction.labels, prediction.scores, strict=True)
        entries = [
            (class_colour(0) if not i else "#ccc", f"{score:.1%}  {_short(classes[label])}")
            for i, (label, score) in enumerate(pairs)
        ]
    return _with_legend(picture, entries[:_LEGEND_ENTRIES]) if legend and entries else picture
