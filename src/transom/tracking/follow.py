"""The ordered stage after inference: a video's detections go in, and its scenes come out."""

from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from transom.errors import InputError, require_extra
from transom.tasks.answers.objects import Objects
from transom.tracking.counting import Gate, Sighting
from transom.tracking.places import Place
from transom.tracking.scene import Event, Scene

if TYPE_CHECKING:
    from transom.tracking.tracker import Track

WEAK_SHARE = 0.5  # of the threshold: the least score that can continue a track
_TRAIL_SECONDS, _TRAIL_POINTS = 2, 120


def require_trackers() -> None:
    require_extra("track", "trackers")
    try:
        import trackers  # noqa: F401
    except ImportError as error:
        raise InputError(
            f"tracking needs OpenCV, which cannot be loaded ({error}). "
            "On Debian or Ubuntu, run: apt-get install libgl1 libglib2.0-0 libxcb1"
        ) from None


class Detected(NamedTuple):
    """One frame, with its weak detections too."""

    frame: int
    seconds: float
    shape: tuple[int, int]
    objects: Objects
    colours: np.ndarray
    source: Any = None  # the caller's own, handed back with the scene


Outcome = tuple[Detected, Scene] | InputError


@dataclass
class _Followed:
    id: int
    gates: list[Gate]
    trail: deque[Sighting] = field(default_factory=lambda: deque(maxlen=_TRAIL_POINTS))


class Follower:
    """Tracks and counts the objects of one video, or only those of the classes in `wanted`.

    A frame waits until each of its tracks is confirmed or has ended, which takes at most two more frames. So an object
    has its id from its first frame on, and what flickers up for a moment is never reported.
    """

    def __init__(
        self, threshold: float, interval: float, places: tuple[Place, ...] = (), wanted: Collection[int] | None = None
    ) -> None:
        from transom.tracking.tracker import Tracker

        self._tracker, self._places, self._wanted = Tracker(threshold, interval), places, wanted
        self._waiting: deque[tuple[Detected, dict[int, Track], list[InputError]]] = deque()
        self._followed: dict[Track, _Followed] = {}
        self._distinct: Counter[int] = Counter()
        self._counts: Counter[tuple[str, str, int]] = Counter()

    def add(self, found: Detected) -> Iterator[Outcome]:
        """Take the next frame, and give those that are ready."""
        self._waiting.append(
            (found, self._tracker.update(found.objects, found.colours, found.seconds, found.shape), [])
        )
        while self._waiting and all(track.confirmed or track.ended for track in self._waiting[0][1].values()):
            yield from self._release()

    def pass_on(self, error: InputError) -> Iterator[Outcome]:
        """Take the error of a frame that could not be read. It keeps its place, and the tracks go on."""
        if self._waiting:
            self._waiting[-1][2].append(error)
        else:
            yield error

    def finish(self) -> Iterator[Outcome]:
        while self._waiting:
            yield from self._release()

    def _release(self) -> list[Outcome]:
        found, tracks, errors = self._waiting.popleft()
        return [(found, self._scene(found, tracks)), *errors]

    def _scene(self, found: Detected, tracks: dict[int, "Track"]) -> Scene:
        instances, trails, events = [], {}, []
        for row, track in sorted(tracks.items()):
            if not track.confirmed or (self._wanted is not None and track.label not in self._wanted):
                continue
            x0, y0, x1, y1 = found.objects.instances[row].box
            now = Sighting(found.frame, found.seconds, ((x0 + x1) / 2, (y0 + y1) / 2), (x1 - x0, y1 - y0))
            followed = self._follow(track, now)
            instances.append(found.objects.instances[row]._replace(label=track.label, id=followed.id))
            trails[followed.id] = tuple(each.centre for each in followed.trail)
            passages = ((gate.place.name, gate.step(now)) for gate in followed.gates)
            events += [Event(place, followed.id, track.label, passage) for place, passage in passages if passage]

        awaited = {track for _, later, _ in self._waiting for track in later.values()}
        for track in [track for track in self._followed if track.ended and track not in awaited]:
            events += self._stays(track, ended=True)
            del self._followed[track]
        self._counts.update((each.place, each.passage.direction, each.label) for each in events)
        return Scene(
            instances,
            found.objects.outlined,
            trails=trails,
            distinct=dict(self._distinct),
            places=self._places,
            counts=dict(self._counts),
            events=tuple(events),
            stays=tuple(stay for track in self._followed for stay in self._stays(track, ended=False)),
        )

    def _follow(self, track: "Track", now: Sighting) -> _Followed:
        if track not in self._followed:
            self._distinct[track.label] += 1
            self._followed[track] = _Followed(self._distinct.total(), [Gate(place, now) for place in self._places])
        trail = self._followed[track].trail
        trail.append(now)
        while trail[0].seconds < now.seconds - _TRAIL_SECONDS:
            trail.popleft()
        return self._followed[track]

    def _stays(self, track: "Track", ended: bool) -> list[Event]:
        followed = self._followed[track]
        stays = ((gate.place.name, gate.stay(ended)) for gate in followed.gates)
        return [Event(place, followed.id, track.label, stay) for place, stay in stays if stay]
