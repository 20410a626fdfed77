"""Training crops for segmenters."""

import random
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from pydantic import Field, FiniteFloat, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from transom.data.dataset import IGNORE
from transom.models.spec import Preprocessing, Scale, Side
from transom.tasks.parts import Settings
from transom.tasks.pixels import jitter_colours, normalise, resize, scaled, shape_of
from transom.tasks.scale import working_scale

HeadKind = Literal["points", "upernet"]
_CROP_TRIES = 10


class SegmentSettings(Settings):
    image_size: Side = Field(ge=32)  # of a training crop
    short_side: Side | None  # the working scale; none multiplies each image's own size by `scale`
    long_side: PositiveInt | None
    scale: Scale | None = None  # none is 1, or up to 2 where the classes are thin
    tile: int | None = Field(ge=64)  # none is 640, or holds the training images whole if they are little larger
    scale_range: tuple[Scale, Scale]
    flip: float = Field(ge=0, le=1)
    photometric: NonNegativeFloat  # 1 is mmsegmentation's strength
    max_class_share: float = Field(gt=0, le=1)  # of a crop
    rare_crops: float = Field(ge=0, le=1)  # the share of crops placed on a class, more often on a small one
    head_kind: HeadKind
    head_width: int = Field(ge=8, le=2048)
    auxiliary_weight: NonNegativeFloat
    dice_weight: NonNegativeFloat
    loss_spacing: Literal[1, 3, 5]  # the losses take one pixel of each square of this side
    class_balance: NonNegativeFloat  # how much more a small class weighs: 0 for no more, 1 to make all classes equal
    class_weights: list[PositiveFloat] | None = None  # none takes them from `class_balance`
    class_offsets: list[FiniteFloat] | None = None  # added to the logits in training; none undoes the weights' bias


def _window_on_a_rare_class(mask: np.ndarray, height: int, width: int) -> tuple[slice, slice]:
    counts = np.array(Image.fromarray(mask).histogram()[:IGNORE])
    present = counts.nonzero()[0]
    places = np.flatnonzero(mask == random.choices(present, counts[present] ** -0.5)[0])
    point = divmod(int(places[random.randrange(len(places))]), mask.shape[1])
    top, left = (
        min(max(0, at - int(size * random.uniform(0.2, 0.8))), side - size)
        for at, size, side in zip(point, (height, width), mask.shape, strict=True)
    )
    return slice(top, top + height), slice(left, left + width)


def _choose_window(mask: np.ndarray, height: int, width: int, max_class_share: float) -> tuple[slice, slice]:
    for _ in range(_CROP_TRIES):
        top, left = random.randint(0, mask.shape[0] - height), random.randint(0, mask.shape[1] - width)
        window = slice(top, top + height), slice(left, left + width)
        counts = np.bincount(mask[window].ravel(), minlength=IGNORE + 1)[:IGNORE]
        if 0 < counts.max() <= max_class_share * counts.sum():
            break
    return window


def augment(
    image: Tensor, mask: np.ndarray, settings: SegmentSettings, preprocessing: Preprocessing
) -> tuple[Tensor, Tensor]:
    """(3, H, W) and (H, W) -> a normalised crop and its ids. Only the crop is resized, so large images cost no more."""
    size = settings.image_size
    scale = float(working_scale(shape_of(image), preprocessing)) * random.uniform(*settings.scale_range)
    height, width = (min(side, max(1, round(size / scale))) for side in shape_of(image))
    if random.random() < settings.rare_crops and mask.min() != IGNORE:
        rows, columns = _window_on_a_rare_class(mask, height, width)
    else:
        rows, columns = _choose_window(mask, height, width, settings.max_class_share)
    target = scaled((height, width), min(scale, size / max(height, width)))
    image = resize(image[:, rows, columns], target, preprocessing)
    ids = F.interpolate(torch.from_numpy(mask[rows, columns].copy())[None, None], target, mode="nearest-exact")[0, 0]
    if random.random() < settings.flip:
        image, ids = image.flip(2), ids.flip(1)
    padding = (0, size - target[1], 0, size - target[0])
    image = normalise(jitter_colours(image, settings.photometric), preprocessing)
    return F.pad(image, padding), F.pad(ids, padding, value=IGNORE)
