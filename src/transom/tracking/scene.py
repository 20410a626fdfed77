"""One frame's tracked objects, and what has been counted up to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypedDict, cast

from transom.tasks.answers.base import Canvas, Classes
from transom.tasks.answers.objects import Objects
from transom.tasks.answers.palette import class_colour
from transom.tracking.counting import Passage
from transom.tracking.places import Place, Point, Zone

_LINE_COLOUR, _ZONE_COLOUR = "#ffe600", "#00e5ff"


class _TrackCanvas(Canvas, Protocol):
    def path(self, points: Sequence[Point], colour: str, caption: str | None = None) -> None: ...

    def frame(
        self, box: Sequence[float], colour: str, name: str, score: float | None, track: int | None = None
    ) -> None: ...


class EventJson(TypedDict):
    frame: int
    seconds: float
    place: str
    direction: str
    id: int
    label: str
    seconds_inside: float | None


class Event(NamedTuple):
    place: str
    id: int
    label: int
    passage: Passage

    def describe(self, classes: Classes) -> EventJson:
        frame, seconds, direction, stay = self.passage
        return {
            "frame": frame,
            "seconds": round(seconds, 3),
            "place": self.place,
            "direction": direction,
            "id": self.id,
            "label": classes[self.label],
            "seconds_inside": None if stay is None else round(stay, 3),
        }


@dataclass
class Scene(Objects):
    trails: Mapping[int, tuple[Point, ...]] = field(default_factory=dict)  # by id
    distinct: Mapping[int, int] = field(default_factory=dict)  # class -> its objects so far
    places: tuple[Place, ...] = ()
    counts: Mapping[tuple[str, str, int], int] = field(default_factory=dict)  # by place, direction and class
    events: tuple[Event, ...] = ()  # those that were counted on this frame
    stays: tuple[Event, ...] = ()  # the objects that are still in a zone

    def _by_class(self, place: Place, direction: str) -> dict[int, int]:
        return {key[2]: count for key, count in sorted(self.counts.items()) if key[:2] == (place.name, direction)}

    def describe(self, classes: Classes) -> Any:
        if not self.places:
            return super().describe(classes)
        counts = {
            place.name: {
                direction: {classes[label]: count for label, count in self._by_class(place, direction).items()}
                for direction in reversed(place.directions)
            }
            for place in self.places
        }
        return {**super().describe(classes), "counts": counts, "events": [e.describe(classes) for e in self.events]}

    def lines(self, classes: Classes) -> list[str]:
        lines = super().lines(classes)
        if self.instances:
            lines = [f"{line}  #{each.id}" for line, each in zip(lines, self.instances, strict=True)]
        events = [f"{each.place}, {each.passage.direction}: {classes[each.label]} #{each.id}" for each in self.events]
        return [*lines, *events]

    def rows(self, classes: Classes) -> list[dict[str, Any]]:
        ids = [each.id for each in self.instances] or [None]
        return [row | {"id": number} for number, row in zip(ids, super().rows(classes), strict=True)]

    def draw(self, canvas: Canvas, classes: Classes) -> None:
        """Each object has a colour of its own, as its trail does."""
        sketch = cast(_TrackCanvas, canvas)
        for place in self.places:
            totals = (f"{each} {sum(self._by_class(place, each).values())}" for each in reversed(place.directions))
            is_zone = isinstance(place, Zone)
            points = place.points + place.points[:1] if is_zone else place.points
            sketch.path(points, _ZONE_COLOUR if is_zone else _LINE_COLOUR, f"{place.name}: {', '.join(totals)}")
        for each in self.instances:
            assert each.id is not None
            colour = class_colour(each.id)
            if self.outlined:
                sketch.fill(each.outline, colour)
            sketch.path(self.trails[each.id], colour)
            sketch.frame(each.box, colour, classes[each.label], each.score, each.id)
