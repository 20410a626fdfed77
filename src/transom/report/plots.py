"""Line plots. Users' names stay out of them, and go in the page as text."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure
from PIL import Image

from transom.report.drawing import class_colour

Line = tuple[Sequence[float], Sequence[float]]


def line_plot(
    lines: Sequence[Line], x_label: str, y_label: str, limits: tuple[float, float] | None = None
) -> Image.Image:
    figure = Figure(figsize=(5, 3.2), dpi=150, layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": x_label, "ylabel": y_label})
    for index, (xs, ys) in enumerate(lines):
        axes.plot(xs, ys, color=class_colour(index), marker="o" if len(xs) <= 30 else None, markersize=4)
    if limits:
        axes.set(xlim=limits, ylim=limits)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.savefig(buffer := io.BytesIO(), format="png")
    return Image.open(buffer)
