"""Image steps that every task shares. An image is (3, H, W): uint8, or float32 from 0 to 1.

An end-to-end export traces these with free sizes, so no step may branch on a size.
"""

import random
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import functional as TF

from transom.models.spec import Preprocessing
from transom.ops.tracing import at_least

Shape = tuple[int, int]  # height, width


def seed_everything(*key: int) -> None:
    """Make what follows a pure function of `key`. timm's augmentations draw from all three generators."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def resize(image: Tensor, size: Shape, preprocessing: Preprocessing) -> Tensor:
    resized = F.interpolate(image[None], size, mode=preprocessing.interpolation, antialias=True)[0]
    return resized.clamp(0, 1) if resized.is_floating_point() else resized


def scale_for(shape: Shape, short: int | None, longest: int | None) -> float:
    """The factor that brings the short side to `short`, unless the long side would pass `longest`."""
    scale = short / min(shape) if short else 1.0
    return min(scale, longest / max(shape)) if longest else scale


def scaled(shape: Shape, scale: float) -> Shape:
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def shape_of(image: Tensor) -> Shape:
    return image.shape[-2], image.shape[-1]


def normalise(image: Tensor, preprocessing: Preprocessing) -> Tensor:
    unit = image if image.is_floating_point() else image.float().mul_(1 / 255)
    mean, std = (torch.tensor(values)[:, None, None] for values in (preprocessing.mean, preprocessing.std))
    return (unit - mean).div_(std)


def pad_to(image: Tensor, shape: Shape) -> Tensor:
    """Add zeros at the right and bottom."""
    return F.pad(image, (0, shape[1] - image.shape[-1], 0, shape[0] - image.shape[-2]))


def _middle(image: Tensor, size: Shape) -> Tensor:
    """torchvision's centre crop, which rounds a half to the even side."""
    rows, columns = (side - kept for side, kept in zip(shape_of(image), size, strict=True))
    top, left = ((spare + spare // 2 % 2) // 2 for spare in (rows, columns))
    return F.pad(image, (-left, left - columns, -top, top - rows))


def centre_crop(image: Tensor, preprocessing: Preprocessing) -> Tensor:
    """timm's evaluation crop."""
    crop = preprocessing.fixed_shape or (preprocessing.size or 224,) * 2
    height, width = (int(side / preprocessing.crop_pct) for side in crop)
    if preprocessing.crop_mode == "center":
        # Trim a thin strip first, or resizing it would take memory out of all proportion.
        rows, columns = shape_of(image)
        image = _middle(image, cast(Shape, (torch.sym_min(rows, 8 * columns), torch.sym_min(columns, 8 * rows))))
        rows, columns = shape_of(image)
        height, width = at_least(height, width * rows // columns), at_least(width, height * columns // rows)
    return _middle(resize(image, (height, width), preprocessing), crop)


def jitter_colours(image: Tensor, strength: float) -> Tensor:
    """Change brightness, contrast, saturation and hue, each half of the time."""
    changes = (TF.adjust_brightness, 1, 0.25), (TF.adjust_contrast, 1, 0.5), (TF.adjust_saturation, 1, 0.5)
    for adjust, neutral, reach in (*changes, (TF.adjust_hue, 0, 0.1)):
        if strength and random.random() < 0.5:
            image = adjust(image, neutral + min(strength, 2) * random.uniform(-reach, reach))
    return image
