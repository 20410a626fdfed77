"""A segmenter's settings that follow from its training masks."""

import numpy as np
import torch
import torch.nn.functional as F

from transom.data.dataset import IGNORE, DataSet
from transom.data.labels.masks import read_mask
from transom.models.spec import Preprocessing
from transom.tasks.scale import working_shape
from transom.tasks.segment.upernet import STRIDE, to_pixels

_MAX_CLASS_WEIGHT = 10
_MASKS_TRIED, _SIDE_TRIED = 8, 1024
_TILE, _LARGEST_WHOLE = 640, 900
_SCALES = ((0.8, 2), (0.9, 1.5))  # for an overlap under the first number


def balanced_weights(data: DataSet, power: float) -> list[float]:
    """A class's weight is `1 / share ** power` for its share of the pixels, scaled so that the mean pixel weighs 1."""
    pixels = data.class_pixels("train").clip(min=1)
    weights = ((pixels.max() / pixels) ** power).clip(max=_MAX_CLASS_WEIGHT)
    return (weights / np.average(weights, weights=pixels)).round(4).tolist()


def overlap_at_stride(data: DataSet) -> float:
    """The mean IoU that the classes, but for the largest, keep when they are drawn at the logits' stride."""
    samples = data.splits["train"]
    both, either = np.zeros((2, len(data.classes)))
    for sample in samples[:: -(-len(samples) // _MASKS_TRIED)]:
        mask = read_mask(sample, data.mask_codes, data.colour_masks)
        top, left = (max(0, side - _SIDE_TRIED) // 2 for side in mask.shape)
        mask = mask[top : top + _SIDE_TRIED, left : left + _SIDE_TRIED]
        for label in np.unique(mask[mask != IGNORE]):
            truth = torch.from_numpy(mask == label)
            drawn = to_pixels(F.avg_pool2d(truth[None, None].float(), STRIDE, ceil_mode=True), truth)[0, 0] >= 0.5
            both[label] += int((truth & drawn).sum())
            either[label] += int((truth | drawn).sum())
    either[either.argmax()] = 0
    return float((both[either > 0] / either[either > 0]).mean()) if either.any() else 1.0


def scale_for_detail(data: DataSet) -> float:
    overlap = overlap_at_stride(data)
    return next((scale for below, scale in _SCALES if overlap < below), 1)


def tile_for(data: DataSet, preprocessing: Preprocessing) -> int:
    """An image that is a little larger than a tile would take two, and so nearly twice the time."""
    largest = max((sample.shape for sample in data.splits["train"]), key=max)
    side = max(working_shape(largest, preprocessing))
    return side if _TILE < side <= _LARGEST_WHOLE else _TILE
