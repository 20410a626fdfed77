"""Training images for detectors."""

import random
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from transom.data.dataset import Annotation
from transom.data.objects import decode_mask, outline_of
from transom.models.spec import Preprocessing
from transom.tasks.base import Settings
from transom.tasks.detect.boxes import Target
from transom.tasks.pixels import jitter_colours, normalise, resize, scale_for, scaled, shape_of


class DetectSettings(Settings):
    image_size: int | None = Field(ge=32)  # the short side; none suits it to the objects' size
    long_side: PositiveInt | None  # none is 5/3 of the short side
    scale_range: tuple[PositiveFloat, PositiveFloat]  # of the short side, in training
    flip: float = Field(ge=0, le=1)
    photometric: NonNegativeFloat
    head_width: int = Field(ge=8, multiple_of=8)
    head_convs: int = Field(ge=1, le=4)
    group_norm: bool
    box_loss: Literal["l1", "giou"]


class InstancesSettings(DetectSettings):
    proposals: PositiveInt
    box_voting: bool  # average each detection with the boxes that it suppressed
    regions: int = Field(ge=4)  # sampled from each training image


def _mask_at(each: Annotation, shape: tuple[int, int], target: tuple[int, int]) -> Tensor:
    mask = torch.from_numpy(np.ascontiguousarray(decode_mask(outline_of(each), shape)))
    return (F.interpolate(mask[None, None] * 255, target, mode="bilinear", antialias=True)[0, 0] > 127).byte()


def augment(
    image: Tensor, objects: list[Annotation], with_masks: bool, settings: DetectSettings, preprocessing: Preprocessing
) -> tuple[Tensor, Target]:
    """(3, H, W) and its objects, already labelled with the model's classes -> a normalised image and its target."""
    shape = shape_of(image)
    short = round((preprocessing.size or min(shape)) * random.uniform(*settings.scale_range))
    size = scaled(shape, scale_for(shape, short, preprocessing.max_size))
    image = jitter_colours(resize(image, size, preprocessing), settings.photometric)
    boxes = torch.tensor([each.box for each in objects], dtype=torch.float32).view(-1, 4)
    boxes *= torch.tensor([size[1] / shape[1], size[0] / shape[0]] * 2)
    crowd = torch.tensor([each.crowd for each in objects], dtype=torch.bool)
    labels = torch.tensor([each.label for each in objects], dtype=torch.long)
    outlines = [_mask_at(each, shape, size) for each in objects if with_masks and not each.crowd]
    masks = torch.stack(outlines) if outlines else torch.zeros(0, *size, dtype=torch.uint8)
    if random.random() < settings.flip:
        image, masks = image.flip(2), masks.flip(2)
        boxes[:, [0, 2]] = size[1] - boxes[:, [2, 0]]
    return normalise(image, preprocessing), Target(boxes[~crowd], labels[~crowd], boxes[crowd], masks)


def pad_together(images: list[Tensor]) -> Tensor:
    """Stack images, padded at the right and bottom to a multiple of 32, which keeps the kernels' shapes few."""
    height, width = (-(-max(image.shape[axis] for image in images) // 32) * 32 for axis in (1, 2))
    return torch.stack([F.pad(image, (0, width - image.shape[2], 0, height - image.shape[1])) for image in images])
