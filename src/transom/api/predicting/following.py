"""What `predict` does between inference and its results: it keeps some classes, and follows objects through frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from transom.api.predicting.inputs import Input
from transom.console import log
from transom.data.dataset import same_name
from transom.data.media.video import USUAL_RATE
from transom.errors import InputError, unknown
from transom.tasks.answers.base import Prediction
from transom.tasks.answers.objects import Objects
from transom.tasks.pixels import shape_of
from transom.tracking.colours import colours_of
from transom.tracking.follow import Detected, Follower, Outcome, require_trackers
from transom.tracking.places import Place, read_places


@dataclass(frozen=True)
class Following:
    """The options `track`, `line`, `zone` and `classes`."""

    track: bool = False
    places: tuple[Place, ...] = ()
    classes: tuple[str, ...] | None = None

    @classmethod
    def of(cls, track: bool, line: Any, zone: Any, classes: str | Sequence[str] | None) -> "Following":
        places = read_places(line, zone)
        if track or places:
            require_trackers()
        names = None if classes is None else (classes,) if isinstance(classes, str) else tuple(map(str, classes))
        return cls(bool(track or places), places, names)

    def wanted(self, known: Sequence[str]) -> set[int] | None:
        """The indices of `classes`. A text is a list with commas, unless it is one class's name."""
        if self.classes is None:
            return None
        keys, wanted = [same_name(name) for name in known], set[int]()
        for text in self.classes:
            for name in [text] if same_name(text) in keys else map(str.strip, text.split(",")):
                if same_name(name) not in keys:
                    raise unknown("class", name, known)
                wanted.update(index for index, key in enumerate(keys) if key == same_name(name))
        return wanted


def as_objects(prediction: Prediction) -> Objects:
    if not isinstance(prediction, Objects):
        raise InputError("tracking, counting and --classes are for models that find objects, and this one does not")
    return prediction


def of_classes(prediction: Prediction, wanted: set[int] | None) -> Prediction:
    if wanted is None:
        return prediction
    objects = as_objects(prediction)
    return objects.select(np.isin(objects.labels, list(wanted)))


def _rate(source: Input) -> float:
    return float(source.rate or USUAL_RATE)


def detected(source: Input, image: Tensor, objects: Objects) -> Detected:
    seconds = source.moment.get("seconds", source.number / _rate(source))
    colours = colours_of(image.numpy(), objects.boxes)
    return Detected(source.number, seconds, shape_of(image), objects, colours, source)


def scenes(
    frames: Iterable[Detected | InputError],
    threshold: float,
    every: int,
    places: tuple[Place, ...],
    wanted: set[int] | None,
) -> Iterator[Outcome]:
    """In order. Each video starts afresh."""
    clip, follower = None, None
    for found in frames:
        if isinstance(found, InputError):
            yield from follower.pass_on(found) if follower else [found]
            continue
        if follower is None or found.source.clip is not clip:
            if follower:
                yield from follower.finish()
            clip, follower = found.source.clip, Follower(threshold, every / _rate(found.source), places, wanted)
            for place in places:
                if place.is_outside(found.shape):
                    height, width = found.shape
                    log.warning("warning: %s: %s lies outside the %dx%d frame", clip.name, place.name, width, height)
        yield from follower.add(found)
    if follower:
        yield from follower.finish()
