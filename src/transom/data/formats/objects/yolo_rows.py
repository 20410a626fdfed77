"""What the numbers in YOLO's rows mean: boxes, polygons, turned boxes, or boxes with scores or keypoints."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from transom.data.dataset import Instance
from transom.data.labels.box_forms import corners_of, misfits
from transom.errors import FileError

ROW = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.,\deE]+){4,}[ \t]*([\r\n]|$)")
_KEYPOINTS = "For keypoints, give kpt_shape in data.yaml"

Rows = dict[int, list[float]]  # by line
Layout = Literal["plain", "keypoints", "score second", "turned boxes"]


def parse_rows(path: str, text: str) -> Rows:
    """A repeated line counts once."""
    rows, seen = {}, set()
    for number, line in enumerate(text.splitlines(), 1):
        try:
            values = list(map(float, line.split()))
        except ValueError:
            raise FileError(path, f"cannot read line {number}; a row is a class number, then coordinates") from None
        if values and line.strip() not in seen:
            seen.add(line.strip())
            rows[number] = values
    return rows


def _may_be_keypoints(row: list[float]) -> bool:
    """Whether the first four numbers are a box around the points that follow."""
    if len(row) < 7:
        return False
    x, y, width, height, *points = row[1:]
    step = 3 if len(points) % 3 == 0 and all(flag in (0, 1, 2) for flag in points[2::3]) else 2
    inside = [
        abs(px - x) <= width * 0.55 and abs(py - y) <= height * 0.55
        for px, py in zip(points[::step], points[1::step], strict=False)
        if px or py
    ]
    return all(inside)


def _layout_of_corners(rows: np.ndarray) -> Layout | None:
    """For (N, 9 or 10) rows. In shares of the image, a turned box is a parallelogram, but for those cut by an edge."""
    corners = rows[:, 1:9].reshape(-1, 4, 2)
    gaps = np.abs(corners[:, 0] + corners[:, 2] - corners[:, 1] - corners[:, 3]).max(1)
    if (gaps <= 0.02 * np.ptp(corners, axis=1).max(1)).mean() < 0.7:
        return None
    is_turned = np.abs(corners[:, 1] - corners[:, 0]).min(1) > 1e-3
    return "turned boxes" if is_turned.any() or rows.shape[1] == 10 else "plain"


def _layout_of_six(rows: np.ndarray, path: str) -> Layout:
    """For (N, 6) rows. Ultralytics puts a score last, and most tools that measure AP put it second."""
    if (rows[:, 5] < 0).any() or (rows[:, 5] > 1).any():
        if (rows[:, 5] % 1 == 0).all() and not set(rows[:, 5].tolist()) & {45, 90, 180}:  # a track's id
            return "plain"
        cause = "its rows end in a sixth number that is no score, and may be an angle"
        raise FileError(path, f"{cause}; write each turned box as its four corners, as Ultralytics does")
    last, second = (misfits(corners_of(rows[:, start : start + 4], "centre"), 1) for start in (1, 2))
    return "score second" if last > 0.1 and second <= last / 10 else "plain"


def layout_of(rows: Sequence[list[float]], path: str) -> Layout:
    """Decided once, from all the rows of a set. `path` is one of its files."""
    lengths = set(map(len, rows))
    if len(lengths) != 1 or lengths == {5}:
        return "plain"
    if lengths == {6}:
        return _layout_of_six(np.array(rows), path)
    if lengths <= {9, 10} and (layout := _layout_of_corners(np.array(rows))):
        return layout
    if len(rows) > 2 and all(map(_may_be_keypoints, rows)):
        raise FileError(path, f"its rows look like boxes with keypoints, not polygons. {_KEYPOINTS}")
    return "plain"


def object_in(row: list[float], layout: Layout, label: int, path: str, line: int) -> Instance:
    """In units of the image's size."""
    if layout == "score second":
        values = row[2:]
    elif layout == "keypoints" or len(row) == 6:
        values = row[1:5]
    else:
        values = row[1:9] if layout == "turned boxes" else row[1:]
    if not all(math.isfinite(value) and value < 2 for value in values):
        raise FileError(path, f"a row has {max(values):g}, which is not a share of the image's size, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        return Instance(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), entry=line)
    if len(values) < 6 or len(values) % 2:
        cause = f"a row has {len(values)} coordinates; a box has 4, and a polygon 3 or more pairs. {_KEYPOINTS}"
        raise FileError(path, cause)
    xs, ys = values[::2], values[1::2]
    return Instance(label, (min(xs), min(ys), max(xs), max(ys)), [values], entry=line)
