"""Training images for detectors."""

import random
from itertools import compress

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_area

from transom.data.dataset import Instance
from transom.data.labels.objects import decode_mask
from transom.models.spec import Preprocessing
from transom.tasks.detect.boxes import Target
from transom.tasks.detect.settings import DetectSettings
from transom.tasks.parts.fitting import View
from transom.tasks.pixels import Shape, jitter_colours, normalise, pad_to, scale_for, scaled, shape_of

_CROPS_ON_OBJECTS = 0.75  # the rest fall anywhere, so that the background is learnt too
_LEAST_VISIBLE = 0.5  # an object with less of its box in a crop is neither a target nor background


def _mask_in(view: View, shape: Shape, each: Instance) -> Tensor:
    if each.outline is None:
        return torch.zeros(view.size, dtype=torch.uint8)
    mask = torch.from_numpy(np.ascontiguousarray(decode_mask(each.outline, shape)[view.rows, view.columns]))
    return (F.interpolate(mask[None, None] * 255, view.size, mode="bilinear", antialias=True)[0, 0] > 127).byte()


def _choose_window(shape: Shape, objects: list[Instance], side: int) -> tuple[slice, slice]:
    """A square of `side` pixels, or as much of one as the image holds."""
    height, width = min(side, shape[0]), min(side, shape[1])
    top, left = random.randint(0, shape[0] - height), random.randint(0, shape[1] - width)
    if objects and random.random() < _CROPS_ON_OBJECTS:
        x0, y0, x1, y1 = random.choice(objects).box
        top = min(max(0, round(random.uniform(y1 - height, y0))), shape[0] - height)
        left = min(max(0, round(random.uniform(x1 - width, x0))), shape[1] - width)
    return slice(top, top + height), slice(left, left + width)


def choose_view(shape: Shape, objects: list[Instance], settings: DetectSettings, preprocessing: Preprocessing) -> View:
    zoom, mirrored = random.uniform(*settings.scale_range), random.random() < settings.flip
    if preprocessing.size:
        scale = scale_for(shape, round(preprocessing.size * zoom), preprocessing.max_size)
        return View.whole(shape, scaled(shape, scale), mirrored)
    side, scale = settings.image_size or 0, preprocessing.scale * zoom
    rows, columns = _choose_window(shape, [each for each in objects if not each.crowd], max(1, int(side / scale)))
    return View(rows, columns, scaled((rows.stop - rows.start, columns.stop - columns.start), scale), mirrored)


def target_in(view: View, shape: Shape, objects: list[Instance], with_masks: bool) -> Target:
    """What `view` shows of the objects of an image of `shape`."""
    rows, columns, size, mirrored = view
    whole = torch.tensor([each.box for each in objects], dtype=torch.float32).view(-1, 4)
    crowd = torch.tensor([each.crowd for each in objects], dtype=torch.bool)
    labels = torch.tensor([each.label for each in objects], dtype=torch.long)
    part = torch.tensor([columns.stop - columns.start, rows.stop - rows.start] * 2)
    boxes = (whole - torch.tensor([columns.start, rows.start] * 2)).clamp(min=0).minimum(part)
    visible = box_area(boxes) / box_area(whole)
    wanted = ~crowd & (visible >= _LEAST_VISIBLE)
    boxes *= torch.tensor(size[::-1] * 2) / part
    kept = list(compress(objects, wanted.tolist()))
    outlined = torch.tensor([each.outline is not None for each in kept], dtype=torch.bool)
    outlines = [_mask_in(view, shape, each) for each in kept if with_masks]
    masks = torch.stack(outlines) if outlines else torch.zeros(0, *size, dtype=torch.uint8)
    if mirrored:
        masks = masks.flip(2)
        boxes[:, [0, 2]] = size[1] - boxes[:, [2, 0]]
    return Target(boxes[wanted], labels[wanted], boxes[~wanted & (visible > 0)], masks, outlined)


def augment(
    image: Tensor, objects: list[Instance], with_masks: bool, settings: DetectSettings, preprocessing: Preprocessing
) -> tuple[Tensor, Target]:
    """(3, H, W) and its objects, already labelled with the model's classes -> a normalised image and its target."""
    view = choose_view(shape_of(image), objects, settings, preprocessing)
    pixels = jitter_colours(view.of(image, preprocessing), settings.photometric)
    return normalise(pixels, preprocessing), target_in(view, shape_of(image), objects, with_masks)


def pad_together(images: list[Tensor]) -> Tensor:
    """Stack images, padded at the right and bottom to a multiple of 32, which keeps the kernels' shapes few."""
    height, width = (-(-max(image.shape[axis] for image in images) // 32) * 32 for axis in (1, 2))
    return torch.stack([pad_to(image, (height, width)) for image in images])
