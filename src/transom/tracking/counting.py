"""When one object has passed a line, or has entered or left a zone. An object is where its box's centre is."""

from typing import NamedTuple

from transom.tracking.places import Place, Point, Size, Zone

_PAST = 1 / 8  # of a box's shorter side: how far its centre must get to count, which is more than a box jitters
STILL_INSIDE = "inside"  # in place of a direction, for a stay that has not ended


class Sighting(NamedTuple):
    frame: int
    seconds: float
    centre: Point
    size: Size


class Passage(NamedTuple):
    frame: int  # the first on the new side
    seconds: float  # when the centre was on the border
    direction: str
    seconds_inside: float | None = None


class Gate:
    """One object at one place.

    A crossing counts once the object is past the border. The way back counts as readily only if the object has
    been clear of the border in between, so an object that wavers on it counts once.
    """

    def __init__(self, place: Place, first: Sighting) -> None:
        self.place, self._last, self._depth = place, first, place.depth(first.centre)
        # An object that appears in a zone has entered it. One that appears on a line is on no side yet.
        self._side = -1 if isinstance(place, Zone) else 0
        self._was_clear, self._passed = True, True
        self._crossed_at = first.frame, first.seconds
        self._entered: float | None = None

    def step(self, now: Sighting) -> Passage | None:
        depth, last = self.place.depth(now.centre), self._last
        if (depth > 0) != (self._depth > 0):
            share = self._depth / (self._depth - depth)
            self._crossed_at = now.frame, last.seconds + share * (now.seconds - last.seconds)
            self._passed = self.place.is_passed(last.centre, now.centre)
        self._last, self._depth = now, depth

        side, reach = (1 if depth > 0 else -1), self.place.reach(now.size)
        is_clear = abs(depth) >= reach
        if side == self._side:
            self._was_clear |= is_clear
            return None
        if not (is_clear or (self._was_clear and abs(depth) >= _PAST * min(*now.size, 2 * reach))):
            return None
        counts = self._side != 0 and self._passed
        self._side, self._was_clear = side, is_clear or not counts
        if not counts:
            return None
        frame, seconds = self._crossed_at
        stay = None if self._entered is None else seconds - self._entered
        self._entered = seconds if side > 0 and isinstance(self.place, Zone) else None
        return Passage(frame, seconds, self.place.directions[side > 0], stay)

    def stay(self, ended: bool) -> Passage | None:
        """Its time in the zone up to its last sighting. An object whose track has `ended` there has gone out."""
        if self._entered is None:
            return None
        direction = self.place.directions[0] if ended else STILL_INSIDE
        return Passage(self._last.frame, self._last.seconds, direction, self._last.seconds - self._entered)
