"""Training images for detectors."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_area

from transom.data.dataset import Instance
from transom.data.labels.objects import decode_mask
from transom.models.spec import Preprocessing
from transom.tasks.detect.boxes import Target, clip
from transom.tasks.detect.settings import DetectSettings
from transom.tasks.pixels import Shape, jitter_colours, normalise, pad_to, resize, scale_for, scaled, shape_of

_CROPS_ON_OBJECTS = 0.75  # the rest fall anywhere, so that the background is learnt too
_LEAST_VISIBLE = 0.5  # an object with less of its box in a crop is neither a target nor background

Window = tuple[slice, slice]  # rows, columns


def _mask_at(each: Instance, shape: Shape, window: Window, size: Shape) -> Tensor:
    if each.outline is None:
        return torch.zeros(size, dtype=torch.uint8)
    mask = torch.from_numpy(np.ascontiguousarray(decode_mask(each.outline, shape)[window]))
    return (F.interpolate(mask[None, None] * 255, size, mode="bilinear", antialias=True)[0, 0] > 127).byte()


def _choose_window(shape: Shape, boxes: Tensor, side: int) -> Window:
    """A square of `side` pixels, or as much of one as the image holds."""
    height, width = min(side, shape[0]), min(side, shape[1])
    top, left = random.randint(0, shape[0] - height), random.randint(0, shape[1] - width)
    if len(boxes) and random.random() < _CROPS_ON_OBJECTS:
        x0, y0, x1, y1 = boxes[random.randrange(len(boxes))].tolist()
        top = min(max(0, round(random.uniform(y1 - height, y0))), shape[0] - height)
        left = min(max(0, round(random.uniform(x1 - width, x0))), shape[1] - width)
    return slice(top, top + height), slice(left, left + width)


def _choose_view(
    shape: Shape, boxes: Tensor, settings: DetectSettings, preprocessing: Preprocessing
) -> tuple[Window, Shape]:
    """The part of the image to train on, and the size that it gets."""
    zoom = random.uniform(*settings.scale_range)
    if preprocessing.size:
        scale = scale_for(shape, round(preprocessing.size * zoom), preprocessing.max_size)
        return (slice(0, shape[0]), slice(0, shape[1])), scaled(shape, scale)
    side, scale = settings.image_size or 0, preprocessing.scale * zoom
    rows, columns = _choose_window(shape, boxes, max(1, int(side / scale)))
    return (rows, columns), scaled((rows.stop - rows.start, columns.stop - columns.start), scale)


def augment(
    image: Tensor, objects: list[Instance], with_masks: bool, settings: DetectSettings, preprocessing: Preprocessing
) -> tuple[Tensor, Target]:
    """(3, H, W) and its objects, already labelled with the model's classes -> a normalised image and its target."""
    shape = shape_of(image)
    whole = torch.tensor([each.box for each in objects], dtype=torch.float32).view(-1, 4)
    crowd = torch.tensor([each.crowd for each in objects], dtype=torch.bool)
    labels = torch.tensor([each.label for each in objects], dtype=torch.long)
    (rows, columns), size = _choose_view(shape, whole[~crowd], settings, preprocessing)
    part = image[:, rows, columns]
    boxes = clip(whole - torch.tensor([columns.start, rows.start] * 2), part)
    visible = box_area(boxes) / box_area(whole)
    wanted = ~crowd & (visible >= _LEAST_VISIBLE)
    boxes *= torch.tensor([size[1] / part.shape[2], size[0] / part.shape[1]] * 2)
    image = jitter_colours(resize(part, size, preprocessing), settings.photometric)
    kept = [each for each, is_wanted in zip(objects, wanted.tolist(), strict=True) if is_wanted]
    outlined = torch.tensor([each.outline is not None for each in kept], dtype=torch.bool)
    outlines = [_mask_at(each, shape, (rows, columns), size) for each in kept if with_masks]
    masks = torch.stack(outlines) if outlines else torch.zeros(0, *size, dtype=torch.uint8)
    if random.random() < settings.flip:
        image, masks = image.flip(2), masks.flip(2)
        boxes[:, [0, 2]] = size[1] - boxes[:, [2, 0]]
    ignored = boxes[~wanted & (visible > 0)]
    return normalise(image, preprocessing), Target(boxes[wanted], labels[wanted], ignored, masks, outlined)


def pad_together(images: list[Tensor]) -> Tensor:
    """Stack images, padded at the right and bottom to a multiple of 32, which keeps the kernels' shapes few."""
    height, width = (-(-max(image.shape[axis] for image in images) // 32) * 32 for axis in (1, 2))
    return torch.stack([pad_to(image, (height, width)) for image in images])
