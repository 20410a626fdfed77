"""A detector's settings that follow from its training boxes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as coco_mask

from transom.data.dataset import Sample
from transom.models.spec import Preprocessing
from transom.tasks.detect.boxes import SAME_OBJECT
from transom.tasks.detect.scoring.metric import xywh
from transom.tasks.detect.settings import MOST_DETECTIONS, DetectSettings
from transom.tasks.pixels import scale_for
from transom.tasks.scale import measure_sizes

# The size in pixels of an object that a quarter of the others are smaller than:
_COMFORTABLE, _SMALL, _LEAST = 40, 28, 16
_SHORT_SIDES, _CROP_SIDES = (256, 800), (320, 800)
_GAIN_OF_CROPS = 1.3
_IMAGES_TRIED = 2000


class ObjectSizes:
    """One row for each training object, in its image's own pixels."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.shapes = [sample.shape for sample in samples]
        self.counts = np.array([sum(not each.crowd for each in sample.objects) for sample in samples])
        boxes = np.array([each.box for sample in samples for each in sample.objects if not each.crowd]).reshape(-1, 4)
        sides = boxes[:, 2:] - boxes[:, :2]
        self.sizes, self.lengths = np.sqrt(sides.prod(1)), sides.max(1)

    def small(self, scales: Any = 1.0) -> float:
        """The lower quartile of their sizes, with each image resized by its factor in `scales`."""
        return float(np.quantile(self.sizes * np.broadcast_to(scales, len(self.counts)).repeat(self.counts), 0.25))

    def small_in_whole(self, short: int, longest: int) -> float:
        return self.small([scale_for(shape, short, longest) for shape in self.shapes])

    def large(self) -> float:
        return float(np.quantile(self.lengths, 0.98))


def _in_steps_of_32(side: float, limits: tuple[int, int]) -> int:
    return int(np.clip(round(side / 32) * 32, *limits))


def _short_side(objects: ObjectSizes) -> int:
    """The least that shows three quarters of the objects at 40 pixels or more, since time grows with its square."""
    shorts = np.array([min(shape) for shape in objects.shapes])
    return _in_steps_of_32(min(_COMFORTABLE / objects.small(1 / shorts), float(np.median(shorts))), _SHORT_SIDES)


def _scale_for_crops(objects: ObjectSizes, small_in_whole: float) -> float | None:
    """A scale for crops and tiles, if whole images would shrink the objects too far and the large ones fit a tile."""
    small = objects.small()
    scale = min(float(np.clip(small, _LEAST, _COMFORTABLE)) / small, 2, _CROP_SIDES[1] / 2 / objects.large())
    gains = small_in_whole < _SMALL and min(scale, 1) * small >= _GAIN_OF_CROPS * small_in_whole
    return round(scale, 3) if gains else None


def fill_settings(settings: DetectSettings, objects: ObjectSizes) -> DetectSettings:
    """A size that the user chose is kept, and keeps the usual anchors."""
    short = settings.image_size or _short_side(objects)
    longest, scale = settings.long_side or short * 5 // 3, settings.scale
    small = objects.small_in_whole(short, longest)
    if not (scale or settings.image_size or settings.long_side):
        scale = _scale_for_crops(objects, small)
    chosen: dict[str, Any] = {"image_size": short, "long_side": longest, "anchor_size": 32}
    if scale:
        crop = settings.image_size or _in_steps_of_32(3 * scale * objects.large(), _CROP_SIDES)
        chosen, small = chosen | {"image_size": crop, "long_side": None, "scale": scale}, objects.small(scale)
    if small < _SMALL and not settings.image_size:
        chosen["anchor_size"] = max(12, round(0.8 * small))
    chosen["anchor_size"] = settings.anchor_size or chosen["anchor_size"]
    if settings.head_kind != "anchor_free":
        chosen |= {"refine_sides": False, "name_boxes": False}
    if settings.detections is None:
        chosen["detections"] = int(np.clip(math.ceil(1.5 * objects.counts.max()), 100, MOST_DETECTIONS))
        if hasattr(settings, "proposals") and chosen["detections"] > 100:
            chosen["proposals"] = max(settings.proposals, 3 * chosen["detections"])
    return settings.model_copy(update=chosen)


def preprocessing_for(settings: DetectSettings, objects: ObjectSizes) -> Preprocessing:
    if not (settings.scale and settings.image_size):
        return Preprocessing(size=settings.image_size, max_size=settings.long_side, interpolation="bilinear")
    # GroupNorm's statistics span its input, so tiles stay near the size of the training crops.
    tile = 2 * settings.image_size
    return Preprocessing(
        size=None,
        scale=settings.scale,
        trained_sizes=measure_sizes(objects.shapes),
        tile=tile,
        tile_overlap=min(tile // 2, max(32, math.ceil(1.25 * settings.scale * objects.large()))),
        interpolation="bilinear",
    )


def classes_overlap(samples: Sequence[Sample]) -> bool:
    """Whether more than one object in fifty also has a box of another class."""
    twins, total = 0, 0
    for sample in samples[:: -(-len(samples) // _IMAGES_TRIED)]:
        objects = [each for each in sample.objects if not each.crowd]
        labels, boxes = np.array([each.label for each in objects]), [xywh(each.box) for each in objects]
        total += len(objects)
        if len(set(labels)) > 1:
            same = coco_mask.iou(boxes, boxes, [0] * len(boxes)) > SAME_OBJECT
            twins += int((same & (labels[:, None] != labels)).any(1).sum())
    return twins > total / 50
