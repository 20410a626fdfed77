"""What an end-to-end file takes: a picture (H, W, channels), with the values and bands that its file holds."""

import torch
from torch import Tensor

from transom.data.media.colours import BIT_DEPTHS, FULL_RANGE
from transom.models.spec import Preprocessing


def picture_dtype(preprocessing: Preprocessing) -> torch.dtype:
    """Only a model with levels of its own is known to be for deep images."""
    levels = preprocessing.black_level, preprocessing.white_level
    if levels == (0, FULL_RANGE):
        return torch.uint8
    return torch.uint16 if levels in BIT_DEPTHS else torch.float32


def takes_rgb(preprocessing: Preprocessing) -> bool:
    return picture_dtype(preprocessing) == torch.uint8 and not preprocessing.bands


def as_image(picture: Tensor, preprocessing: Preprocessing) -> Tensor:
    """`image_from`, in steps that can be traced: (H, W, channels) -> (3, H, W)."""
    if picture.dtype != torch.uint8:
        black, white = preprocessing.black_level, preprocessing.white_level
        picture = (picture.float() - black) / (white - black)
        picture = torch.where(picture.isnan(), 0, picture).clamp(0, 1)
    if bands := preprocessing.bands:
        picture = picture.index_select(2, torch.tensor(bands).expand(3))
    elif not takes_rgb(preprocessing):  # grey, or RGB
        picture = picture.index_select(2, torch.arange(3).clamp(max=picture.shape[2] - 1))
    return picture.permute(2, 0, 1)


def trial_picture(image: Tensor, preprocessing: Preprocessing) -> Tensor:
    """A picture (H, W, channels) made of `image` (3, H, W) in uint8. Its bands all differ, and span the levels."""
    count = max(3, max(preprocessing.bands or [0]) + 1)
    picture = torch.stack([image[band % 3].roll(5 * (band // 3), 1) for band in range(count)], 2)
    if (dtype := picture_dtype(preprocessing)) == torch.uint8:
        return picture
    black, white = preprocessing.black_level, preprocessing.white_level
    return (black + picture / 255 * (white - black)).to(dtype)
