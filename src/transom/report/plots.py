"""Line plots, as the coordinates that `templates/parts.html` draws in SVG."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from transom.tasks.answers.palette import class_colour

Line = tuple[Sequence[float], Sequence[float | None]]

_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 486, 10, 260  # the frame, within the SVG's 500 by 304


class Axis(NamedTuple):
    label: str
    ticks: list[float]
    ends: tuple[int, int]  # where the first and the last tick are drawn

    def place(self, value: float) -> float:
        return round(float(np.interp(value, (self.ticks[0], self.ticks[-1]), self.ends)), 1)


class Plot(NamedTuple):
    x: Axis
    y: Axis
    lines: dict[str, list[tuple[float, float]]]
    colours: dict[str, str]
    guide: Sequence[tuple[float, float]]  # the ends of a dashed line
    caption: str


def _ticks(values: Sequence[float]) -> list[float]:
    """Three to six round numbers that span `values`."""
    low, high = min(values, default=0), max(values, default=1)
    high += low == high
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if high - low <= 5 * unit * factor)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]


def line_plot(
    lines: Mapping[str, Line],
    x_label: str,
    y_label: str,
    caption: str = "",
    guide: Sequence[tuple[float, float]] = (),
    corners: Sequence[tuple[float, float]] = (),
) -> Plot:
    """A point with no finite value is left out. The axes reach at least to the `corners`."""
    points = {
        name: [(x, y) for x, y in zip(*line, strict=True) if y is not None and math.isfinite(y)]
        for name, line in lines.items()
    }
    shown = [point for line in (*points.values(), guide, corners) for point in line]
    across = Axis(x_label, _ticks([x for x, _ in shown]), (_LEFT, _RIGHT))
    up = Axis(y_label, _ticks([y for _, y in shown]), (_BOTTOM, _TOP))
    return Plot(across, up, points, {name: class_colour(index) for index, name in enumerate(lines)}, guide, caption)
