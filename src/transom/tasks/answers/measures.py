"""The measures of an image's regions, in pixels or in real units."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, NotRequired

from typing_extensions import TypedDict

from transom.data.dataset import Instance
from transom.errors import InputError

_UNITS = {
    "px": "px|pixels?",
    "nm": "nm|nanomet(er|re)s?",
    "um": "[uµμ]m?|microns?|micromet(er|re)s?",
    "mm": "mm|millimet(er|re)s?",
    "cm": "cm|centimet(er|re)s?",
    "m": "m|met(er|re)s?",
    "km": "km|kilomet(er|re)s?",
    "in": 'in|inch(es)?|"',
    "ft": "ft|foot|feet",
}
_SIZE = re.compile(r"(?P<number>[\d.,]+(e[-+]?\d+)?)\s*(?P<unit>.*?)(\s*(/|per)\s*(px|pix|pixels?))?")


class PixelSize(NamedTuple):
    length: float = 1
    unit: str = "px"


def parse_pixel_size(text: object) -> PixelSize:
    """The side of a pixel, as in `0.5um`, `0,5 µm/px` or `30 cm`. With none, measures are in pixels."""
    if text is None:
        return PixelSize()
    found = _SIZE.fullmatch(str(text).strip().lower())
    units = [unit for unit, forms in _UNITS.items() if found and re.fullmatch(forms, found["unit"])]
    if not (found and units):
        known = ", ".join(_UNITS)
        raise InputError(f"--pixel-size is one number and its unit, as in 0.5um, not {text!r}. The units are {known}")
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", number := found["number"]):
        raise InputError(f"--pixel-size {text!r} could be read in two ways; write it with a point, or with no comma")
    try:
        length = float(number.replace(",", "."))
    except ValueError:
        length = math.nan
    if not 1e-30 < length < 1e30:
        raise InputError(f"--pixel-size must be a length above 0, as in 0.5um, not {text!r}")
    return PixelSize(length, units[0])


class Region(TypedDict):
    """`length` and `width` are the axes of the ellipse that has the region's moments."""

    label: str
    area: float
    centre_x: float
    centre_y: float
    length: float
    width: float
    perimeter: float
    score: NotRequired[float]
    id: NotRequired[int]


class Total(TypedDict):
    count: int
    area: float


class Measures(TypedDict):
    """Lengths are in `unit`, and areas in its square. `totals` has each class that the image shows."""

    unit: str
    totals: dict[str, Total]
    regions: list[Region]


def _scaled(value: float | None, factor: float) -> float:
    return float(f"{(value or 0) * factor:.12g}")  # without the last digits' noise


def _described(region: Instance, name: str, side: float) -> Region:
    x, y = region.centre or (0, 0)
    found = Region(
        label=name,
        area=_scaled(region.area, side**2),
        centre_x=_scaled(x, side),
        centre_y=_scaled(y, side),
        length=_scaled(region.length, side),
        width=_scaled(region.width, side),
        perimeter=_scaled(region.perimeter, side),
    )
    if region.score is not None:
        found["score"] = region.score
    if region.id is not None:
        found["id"] = region.id
    return found


def describe_measures(regions: Sequence[Instance], classes: Sequence[str], pixel: PixelSize) -> Measures:
    areas: dict[str, list[float]] = defaultdict(list)
    for each in regions:
        areas[classes[each.label]].append(each.area or 0)
    return Measures(
        unit=pixel.unit,
        totals={name: Total(count=len(own), area=_scaled(sum(own), pixel.length**2)) for name, own in areas.items()},
        regions=[_described(each, classes[each.label], pixel.length) for each in regions],
    )


def area_text(area: float, unit: str) -> str:
    return f"{area:,.0f} {unit}²" if area >= 1000 else f"{area:.4g} {unit}²"
