"""Image steps that every task shares. An image is (3, H, W): uint8, or float32 from 0 to 1."""

import random

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2 import functional as TF

from transom.models.spec import Preprocessing


def seed_everything(*key: int) -> None:
    """Make what follows a pure function of `key`. timm's augmentations draw from all three generators."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def resize(image: Tensor, size: tuple[int, int], preprocessing: Preprocessing) -> Tensor:
    resized = TF.resize(image, list(size), InterpolationMode(preprocessing.interpolation), antialias=True)
    return resized.clamp(0, 1) if resized.is_floating_point() else resized


def scale_for(shape: tuple[int, int], short: int | None, longest: int | None) -> float:
    """The factor that brings the short side to `short`, unless the long side would pass `longest`."""
    scale = short / min(shape) if short else 1.0
    return min(scale, longest / max(shape)) if longest else scale


def scaled(shape: tuple[int, int], scale: float) -> tuple[int, int]:
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def shape_of(image: Tensor) -> tuple[int, int]:
    return image.shape[-2], image.shape[-1]


def normalise(image: Tensor, preprocessing: Preprocessing) -> Tensor:
    unit = TF.to_dtype(image, torch.float32, scale=True)
    return TF.normalize(unit, list(preprocessing.mean), list(preprocessing.std))


def centre_crop(image: Tensor, preprocessing: Preprocessing) -> Tensor:
    """timm's evaluation crop."""
    size = preprocessing.size or 224
    height = width = short = int(size / preprocessing.crop_pct)
    if preprocessing.crop_mode == "center":
        # Trim a thin strip first, or resizing it would take memory out of all proportion.
        image = TF.center_crop(image, [min(side, 8 * min(shape_of(image))) for side in shape_of(image)])
        height, width = (int(short * side / min(shape_of(image))) for side in shape_of(image))
    return TF.center_crop(resize(image, (height, width), preprocessing), [size, size])


def jitter_colours(image: Tensor, strength: float) -> Tensor:
    """Change brightness, contrast, saturation and hue, each half of the time."""
    changes = (TF.adjust_brightness, 1, 0.25), (TF.adjust_contrast, 1, 0.5), (TF.adjust_saturation, 1, 0.5)
    for adjust, neutral, reach in (*changes, (TF.adjust_hue, 0, 0.1)):
        if strength and random.random() < 0.5:
            image = adjust(image, neutral + min(strength, 2) * random.uniform(-reach, reach))
    return image
