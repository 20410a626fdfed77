"""Checking what a box's four numbers mean against the image's size, and the object's own area and outline."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from transom.data.dataset import Instance, Problem, Sample
from transom.data.labels.objects import outline_box
from transom.data.media.images import image_shape
from transom.errors import FileError

Form = Literal["corners", "size", "centre"]

_IN_WORDS: dict[Form, str] = {
    "corners": "two corners (x0, y0, x1, y1)",
    "size": "a corner and a size (x, y, width, height)",
    "centre": "a centre and a size (x, y, width, height)",
}
_IMAGES_LOOKED_AT = 200
_FEW = 0.05  # of boxes may miss their images in a form that other numbers confirm
_MANY, _ENOUGH = 0.2, 8  # a form is doubted when this share of boxes misses its image, among at least so many


def corners_of(numbers: np.ndarray, form: Form) -> np.ndarray:
    """(N, 4) as written -> (N, 4) x0, y0, x1, y1."""
    first, second = numbers[:, :2], numbers[:, 2:]
    if form == "centre":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([first, first + second]) if form == "size" else numbers


def _as_written(boxes: np.ndarray, form: Form) -> np.ndarray:
    low, high = boxes[:, :2], boxes[:, 2:]
    if form == "centre":
        return np.hstack([(low + high) / 2, high - low])
    return np.hstack([low, high - low]) if form == "size" else boxes


def misfits(boxes: np.ndarray, sides: np.ndarray | float) -> float:
    """The share of (N, 4) corners that have no area, or reach well past an image of these (N, 2) `sides`."""
    low, high = boxes[:, :2] / sides, boxes[:, 2:] / sides
    return float(((low < -0.03) | (high > 1.03) | (high <= low)).any(1).mean())


def _sides(sample: Sample) -> tuple[float, float] | None:
    """Width and height, in the units of its labels."""
    if sample.relative:
        return 1, 1
    with suppress(FileError):  # the scan names it
        height, width = sample.stated or image_shape(sample.source())
        return width, height
    return None


class _Evidence(NamedTuple):
    objects: list[Instance]
    numbers: np.ndarray  # (N, 4), as written
    sides: np.ndarray  # (N, 2)

    def fits(self, form: Form, but_for: float = 0.02) -> bool:
        return misfits(corners_of(self.numbers, form), self.sides) <= but_for

    def confirms(self, form: Form) -> bool:
        """Whether the objects' own outlines, or else their areas, agree with their boxes in this form."""
        agreed = []
        for each, (x0, y0, x1, y1) in zip(self.objects, corners_of(self.numbers, form).tolist(), strict=True):
            if isinstance(each.outline, list):
                agreed.append(np.allclose(outline_box(each.outline), (x0, y0, x1 - x0, y1 - y0), atol=2))
            elif each.area and not each.outline:
                agreed.append(abs((x1 - x0) * (y1 - y0) - each.area) <= 0.02 * each.area)
        return len(agreed) > 0 and sum(agreed) >= 0.9 * len(agreed)


def _likelier_form(seen: _Evidence, said: Form, file: str) -> Form:
    others = [form for form in _IN_WORDS if form != said and seen.fits(form)]
    confirmed = [] if seen.confirms(said) else [form for form in _IN_WORDS if seen.confirms(form)]
    if len(fitting := [form for form in confirmed if seen.fits(form, _FEW)]) == 1:
        return fitting[0]
    if confirmed and not fitting:
        cause = (
            f"its objects' areas show that the boxes are {_IN_WORDS[confirmed[0]]}, but so read they miss the images"
        )
        raise FileError(file, f"{cause}; perhaps y comes before x. Write them as {_IN_WORDS[said]}")
    boxes = corners_of(seen.numbers, said)
    missed = misfits(boxes, seen.sides)
    if missed < _MANY or len(boxes) < _ENOUGH:
        return said
    # By chance, hardly any list of sizes is all in the order of corners, and no list of corners is out of it.
    if "corners" in others and not seen.confirms(said):
        return "corners"
    if said == "corners" and others == ["size"]:
        return "size"
    fault = f"{missed:.0%} of its boxes have no area or reach past their images when read as {_IN_WORDS[said]}"
    if others:
        cause = f"{fault}, and none when read as {_IN_WORDS[others[0]]}"
        raise FileError(file, f"{cause}; write them in the first form, or clip them to their images")
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2 / seen.sides
    if ((centres < 0) | (centres > 1)).any(1).mean() > 0.5:
        raise FileError(file, f"{fault}; if the images were resized, export the labels again for their new size")
    return said


def _reread(sample: Sample, said: Form, form: Form, in_shares: bool) -> None:
    scale = np.array((_sides(sample) if in_shares else None) or (1, 1))
    boxes = corners_of(_as_written(np.array([each.box for each in sample.objects]), said), form) * np.tile(scale, 2)
    for index, (each, box) in enumerate(zip(sample.objects, boxes.tolist(), strict=True)):
        outline = each.outline
        if isinstance(outline, list) and max(map(max, outline)) <= 1.01:
            outline = [(np.reshape(polygon, (-1, 2)) * scale).ravel() for polygon in outline]
        if outline:
            x, y, width, height = map(float, outline_box(outline))
            box = [x, y, x + width, y + height]
        area = each.area if each.outline and not in_shares else None
        sample.objects[index] = each._replace(box=tuple(box), outline=outline, area=area)


def check_box_form(samples: Sequence[Sample], said: Form, file: str) -> list[Problem]:
    """The boxes were read in the form that their format has. Read them again if they are plainly in another."""
    boxed = [sample for sample in samples if sample.objects]
    looked_at = [(sample, _sides(sample)) for sample in boxed[:: len(boxed) // _IMAGES_LOOKED_AT + 1]]
    rows = [(each, sides) for sample, sides in looked_at if sides for each in sample.objects[:20]]
    rows = [(each, sides) for each, sides in rows if np.isfinite(each.box).all() and min(sides) > 0]
    if not rows:
        return []
    objects, sides = [each for each, _ in rows], np.array([sides for _, sides in rows], np.float64)
    numbers = _as_written(np.array([each.box for each in objects], np.float64), said)
    in_shares = bool(sides.min() > 2 and np.abs(numbers).max() <= 1.01 and (numbers % 1).any())
    if in_shares:
        numbers = numbers * np.tile(sides, 2)
    form = _likelier_form(_Evidence(objects, numbers, sides), said, file)
    if form == said and not in_shares:
        return []
    for sample in boxed:
        _reread(sample, said, form, in_shares)
    units = ", in shares of the image's size" if in_shares else ""
    return [Problem(file, f"its boxes are not as its format has them, and are read as {_IN_WORDS[form]}{units}")]
