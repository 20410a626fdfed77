"""The lines and zones at which objects are counted, in the upright frame's pixels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import dist, isfinite
from numbers import Real
from typing import Any

import numpy as np

from transom.errors import InputError

Point = tuple[float, float]
Size = tuple[float, float]  # a box's width and height
_FARTHEST = 1e6  # pixels


def _cross(start: Point, end: Point, point: Point) -> float:
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])


def _distance_to_segment(start: Point, end: Point, point: Point) -> float:
    dx, dy = end[0] - start[0], end[1] - start[1]
    along = ((point[0] - start[0]) * dx + (point[1] - start[1]) * dy) / (dx * dx + dy * dy or 1)
    along = min(1, max(0, along))
    return dist(point, (start[0] + along * dx, start[1] + along * dy))


@dataclass(frozen=True)
class Place(ABC):
    """It has two sides. `directions` names a move to the negative one, and a move to the positive one."""

    name: str
    points: tuple[Point, ...]

    @property
    @abstractmethod
    def directions(self) -> tuple[str, str]: ...

    @abstractmethod
    def depth(self, point: Point) -> float:
        """How many pixels `point` lies on the positive side."""

    @abstractmethod
    def reach(self, size: Size) -> float:
        """The depth at which a box is clear of the border."""

    def is_passed(self, before: Point, after: Point) -> bool:
        """Whether a step from one side to the other counts."""
        return True

    def is_outside(self, shape: tuple[int, int]) -> bool:
        xs, ys = zip(*self.points, strict=True)
        return max(xs) <= 0 or max(ys) <= 0 or min(xs) >= shape[1] or min(ys) >= shape[0]


class Line(Place):
    @cached_property
    def _normal(self) -> Point:
        """It points right, or for a line that is nearer to level, down; whichever end was given first."""
        (x0, y0), (x1, y1) = self.points
        x, y = (y1 - y0) / dist(*self.points), (x0 - x1) / dist(*self.points)
        return (x, y) if (x if abs(x) >= abs(y) else y) > 0 else (-x, -y)

    @property
    def directions(self) -> tuple[str, str]:
        return ("left", "right") if abs(self._normal[0]) >= abs(self._normal[1]) else ("up", "down")

    def depth(self, point: Point) -> float:
        (x0, y0), (x, y) = self.points[0], self._normal
        return (point[0] - x0) * x + (point[1] - y0) * y

    def reach(self, size: Size) -> float:
        return (size[0] * abs(self._normal[0]) + size[1] * abs(self._normal[1])) / 2

    def is_passed(self, before: Point, after: Point) -> bool:
        """An object may also go around an end."""
        return _cross(before, after, self.points[0]) * _cross(before, after, self.points[1]) <= 0


class Zone(Place):
    @cached_property
    def _edges(self) -> list[tuple[Point, Point]]:
        return list(zip(self.points, self.points[1:] + self.points[:1], strict=True))

    @cached_property
    def room(self) -> float:
        """Area over perimeter: a depth that an object can reach, however large it is beside the zone."""
        area = abs(sum(_cross((0, 0), *edge) for edge in self._edges)) / 2
        return area / (sum(dist(*edge) for edge in self._edges) or 1)

    @property
    def directions(self) -> tuple[str, str]:
        return "out", "in"

    def depth(self, point: Point) -> float:
        level = [(start, end) for start, end in self._edges if (start[1] > point[1]) != (end[1] > point[1])]
        to_the_right = sum((_cross(start, end, point) > 0) == (end[1] > start[1]) for start, end in level)
        distance = min(_distance_to_segment(start, end, point) for start, end in self._edges)
        return distance if to_the_right % 2 else -distance

    def reach(self, size: Size) -> float:
        return min(size[0] / 2, size[1] / 2, self.room)

    def crosses_itself(self) -> bool:
        def parts(edge: tuple[Point, Point], other: tuple[Point, Point]) -> bool:
            return _cross(*edge, other[0]) * _cross(*edge, other[1]) < 0

        return any(parts(edge, other) and parts(other, edge) for edge in self._edges for other in self._edges)


def _is_row(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _each_given(value: Any) -> list[Any]:
    """One place or several, where each is a text, a row of numbers or a row of (x, y) points."""
    if not _is_row(value):
        return [] if value is None else [value]
    first = next(iter(value), None)
    is_point = _is_row(first) and len(value[0]) == 2 and isinstance(value[0][0], Real)
    return [value] if is_point or isinstance(first, Real) else list(value)


def _points(flag: str, given: Any, form: str) -> tuple[Point, ...]:
    try:
        numbers = [float(each) for each in (given.split(",") if isinstance(given, str) else np.ravel(given))]
    except (TypeError, ValueError):
        numbers = []
    fits = len(numbers) == 4 if flag == "line" else len(numbers) >= 6 and len(numbers) % 2 == 0
    if not (fits and all(isfinite(each) and abs(each) < _FARTHEST for each in numbers)):
        raise InputError(f"--{flag} {given}: give {form}, in the frame's pixels")
    if all(0 <= each <= 1 for each in numbers):
        raise InputError(f"--{flag} {given}: give pixels, not shares of the frame")
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def read_places(line: Any, zone: Any) -> tuple[Place, ...]:
    """The values of `--line` and `--zone`. They are named "line 1", "line 2", "zone 1" and so on."""
    places: list[Place] = []
    for number, given in enumerate(_each_given(line), 1):
        places.append(Line(f"line {number}", _points("line", given, "its two ends as X0,Y0,X1,Y1")))
        if len(set(places[-1].points)) == 1:
            raise InputError(f"--line {given}: its two ends are the same point")
    for number, given in enumerate(_each_given(zone), 1):
        area = Zone(f"zone {number}", _points("zone", given, "three or more corners as X,Y,X,Y,X,Y"))
        if area.crosses_itself() or not area.room:
            raise InputError(f"--zone {given}: its corners must go around an area, in order")
        places.append(area)
    return tuple(places)
