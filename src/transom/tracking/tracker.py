"""Which object is which, from frame to frame: the ByteTrack of `trackers`, told each object's class and colours."""

from collections import defaultdict
from dataclasses import dataclass, field
from math import sqrt
from typing import Any

import numpy as np
from supervision import Detections
from trackers import BaseIoU, BIoU, ByteTrackTracker, IoU
from trackers.eval import box_ioa
from trackers.utils.state_representations import XCYCWHStateEstimator

from transom.tasks.answers.objects import Objects
from transom.tracking.colours import likeness

_LOST_SECONDS, _LOST_STEPS = 2, 3  # a track that is unseen for the longer of the two ends
_CONFIRMING_FRAMES, _CONFIRMING_SECONDS = 3, 0.5  # where frames are so far apart, two are enough
_SHADOW_OVERLAP, _SHADOW_SCORE = 0.3, 0.7  # a box that far inside a much better one is often the same object again
_LEAST_MATCH = 0.15
_LEAST_NEARNESS = 0.1  # the overlap of two boxes that are each grown by their own size
_SAME_PLACE = 0.5  # the plain overlap that a weak box needs, or one of another class
_USUAL_LIKENESS = 0.6  # of the colours of two objects in one scene
_UNCONFIRMED_WEIGHT, _OTHER_CLASS_WEIGHT = 0.7, 0.5
_COLOUR_MEMORY = 10  # frames


@dataclass(eq=False)
class Track:
    """`label` follows the votes of the first frames, and is fixed once the track is confirmed."""

    label: int
    colours: np.ndarray
    first_seen: float
    frames: int = 0
    confirmed: bool = False
    ended: bool = False
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, label: int, score: float, colours: np.ndarray, strong: bool, seconds: float) -> None:
        self.frames += 1
        if strong:
            self.colours = self.colours + (colours - self.colours) / min(self.frames, _COLOUR_MEMORY)
        if not self.confirmed:
            self.votes[label] += score
            self.label = max(self.votes, key=self.votes.__getitem__)
            self.confirmed = self.frames >= _CONFIRMING_FRAMES or seconds - self.first_seen >= _CONFIRMING_SECONDS


class _SteadySize(XCYCWHStateEstimator):
    """A box shrinks as its object goes behind something. Going on at that rate, it would soon be gone."""

    def clamp_velocity(self, frame_step: float = 1.0) -> None:
        self.kf.state[6:] = 0


class _Match(BaseIoU):
    """How well each track suits each detection. The library hands over only boxes, so both are looked up by those."""

    def __init__(self) -> None:
        self.tracks: dict[Any, Track] = {}  # by the library's tracklet
        self._grown, self._plain = BIoU(1.0), IoU()

    def expect(self, boxes: np.ndarray, labels: np.ndarray, colours: np.ndarray, strong: np.ndarray) -> None:
        self._rows = {box.tobytes(): row for row, box in enumerate(boxes)}
        self._labels, self._colours, self._strong = labels, colours, strong
        self._by_box: dict[bytes, Track] = {}

    def _compute(self, predicted: np.ndarray, found: np.ndarray) -> np.ndarray:
        if not self._by_box:
            self._by_box = {tracklet.get_state_bbox().tobytes(): track for tracklet, track in self.tracks.items()}
        tracks = [self._by_box[box.tobytes()] for box in predicted]
        rows = [self._rows[box.tobytes()] for box in found]
        near, overlap = self._grown.compute(predicted, found), self._plain.compute(predicted, found)
        alike = likeness(np.array([track.colours for track in tracks]), self._colours[rows])
        match = (near + (alike - _USUAL_LIKENESS) / (1 - _USUAL_LIKENESS)) / 2

        other_class = np.array([track.label for track in tracks])[:, None] != self._labels[rows]
        match[other_class] *= _OTHER_CLASS_WEIGHT
        match[[not track.confirmed for track in tracks]] *= _UNCONFIRMED_WEIGHT
        needed = np.where(other_class | ~self._strong[rows], _SAME_PLACE, 0)
        match[(near < _LEAST_NEARNESS) | (overlap < needed)] = 0
        # A box in the very place will do if no other does, even when the light has changed.
        return np.maximum(match, overlap * _LEAST_MATCH / _SAME_PLACE)


class Tracker:
    """Follows the objects of one video, whose frames are usually `interval` seconds apart.

    A detection that scores less than `threshold` can continue a track, but cannot start one.
    """

    def __init__(self, threshold: float, interval: float) -> None:
        self._threshold, self._interval, self._match = threshold, interval, _Match()
        self._last_seconds: float | None = None
        self._last_step = interval
        self._library = ByteTrackTracker(
            frame_rate=max(5, 2 * sqrt(1 / interval)),  # its unit of time, and so how soon it follows a turn
            track_activation_threshold=1,
            high_conf_det_threshold=1,
            minimum_consecutive_frames=1,
            minimum_iou_threshold=_LEAST_MATCH,
            state_estimator_class=_SteadySize,
            iou=self._match,
        )

    def _strong(self, boxes: np.ndarray, objects: Objects) -> np.ndarray:
        scores, labels = objects.scores, objects.labels
        better = (scores[:, None] < _SHADOW_SCORE * scores) & (labels[:, None] == labels)
        shadowed = (better & (box_ioa(boxes, boxes) > _SHADOW_OVERLAP)).any(1)
        return (scores >= self._threshold) & ~shadowed

    def update(self, objects: Objects, colours: np.ndarray, seconds: float, shape: tuple[int, int]) -> dict[int, Track]:
        """The tracks of a frame's objects, by their rows. `shape` is the frame's height and width."""
        boxes, library, tracks = objects.boxes.astype(np.float64), self._library, self._match.tracks
        boxes[:, 0] += 1e-7 * np.arange(len(boxes))  # so that no two are equal
        strong = self._strong(boxes, objects)
        self._match.expect(boxes, objects.labels, colours, strong)
        library.maximum_time_without_update = max(_LOST_SECONDS, _LOST_STEPS * max(self._interval, self._last_step))
        if self._last_seconds is not None:
            self._last_step = seconds - self._last_seconds
        self._last_seconds = seconds

        given = Detections(boxes, confidence=strong.astype(float), class_id=np.arange(len(boxes)))
        answer: Any = library.update(given, timestamp=seconds)
        pairs = list(zip(answer.class_id.tolist(), answer.tracker_id.tolist(), strict=True))
        matched = {number: row for row, number in pairs if number >= 0}
        started = iter(row for row, number in pairs if number < 0 and strong[row])  # in the order of their tracklets

        seen, kept = {}, {}
        for tracklet in library.tracks:
            if tracklet in tracks:
                row, track = matched.get(tracklet.tracker_id), tracks[tracklet]
            else:
                row = next(started)
                track = Track(objects.instances[row].label, colours[row], seconds)
            if row is not None:
                track.add(objects.instances[row].label, float(objects.scores[row]), colours[row], strong[row], seconds)
                seen[row] = kept[tracklet] = track
            elif track.confirmed and _is_in_view(tracklet.get_state_bbox(), shape):
                kept[tracklet] = track
        for tracklet, track in tracks.items():
            track.ended = tracklet not in kept
        library.tracks, self._match.tracks = list(kept), kept
        return seen


def _is_in_view(box: np.ndarray, shape: tuple[int, int]) -> bool:
    """An object that has left the picture must not lend its id to the next one that enters there."""
    return bool(box[2] > 0 and box[3] > 0 and box[0] < shape[1] and box[1] < shape[0])
