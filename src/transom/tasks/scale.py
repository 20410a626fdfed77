"""The scale at which a segmenter or a detector sees an image.

Sizes are float64 tensors here, so that an exported graph rounds them exactly as Python does.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from transom.models.spec import Preprocessing, TrainedSizes
from transom.tasks.pixels import Shape, normalise, pad_to, resize, shape_of

_FAR = 2  # an image is far from the training images beyond this factor
_SAME_ASPECT = 0.02


def measure_sizes(shapes: Sequence[Shape]) -> TrainedSizes:
    """Square images may well be cut from a mosaic, so only oblong ones of one shape count as frames."""
    shorts, aspects = [min(shape) for shape in shapes], [max(shape) / min(shape) for shape in shapes]
    are_frames = min(aspects) > 1 and max(aspects) <= min(aspects) * (1 + _SAME_ASPECT)
    return TrainedSizes(short_sides=(min(shorts), max(shorts)), aspect=aspects[0] if are_frames else None)


def sides_of(shape: Shape) -> Tensor:
    return torch.stack([torch.scalar_tensor(side, dtype=torch.float64) for side in shape])


def _compare(sides: Tensor, trained: TrainedSizes) -> tuple[Tensor, Tensor, Tensor]:
    """The factor to the nearest training size, whether that is far, and whether this is a frame like theirs."""
    short = sides.min()
    factor = short.clamp(*trained.short_sides) / short
    is_frame = (sides.max() / short / (trained.aspect or torch.inf) - 1).abs() <= _SAME_ASPECT
    return factor, (factor > _FAR) | (factor < 1 / _FAR), is_frame


def working_scale(shape: Shape, preprocessing: Preprocessing) -> Tensor:
    """The factor on both sides, as a scalar."""
    sides = sides_of(shape)
    if preprocessing.size:
        scale = sides.new_tensor(preprocessing.size) / sides.min()
    else:
        scale = sides.new_tensor(preprocessing.scale)
        if preprocessing.trained_sizes:
            factor, is_far, is_frame = _compare(sides, preprocessing.trained_sizes)
            scale = torch.where(is_far & is_frame, scale * factor, scale)
    if preprocessing.max_size:
        scale = scale.minimum(sides.new_tensor(preprocessing.max_size) / sides.max())
    if preprocessing.fixed_shape:
        scale = scale.minimum((sides_of(preprocessing.fixed_shape) / sides).min())
    return scale


def working_sides(shape: Shape, preprocessing: Preprocessing, zoom: float = 1) -> Tensor:
    """The height and width (2,) that the image is resized to."""
    return (sides_of(shape) * (working_scale(shape, preprocessing) * zoom)).round().clamp(min=1)


def working_shape(shape: Shape, preprocessing: Preprocessing, zoom: float = 1) -> Shape:
    height, width = working_sides(shape, preprocessing, zoom).long().tolist()
    for side in (height, width):
        torch._check(side > 0)  # a tracer cannot see that
    return height, width


def scale_notice(shape: Shape, preprocessing: Preprocessing) -> str | None:
    """What to tell the user about an image that is far in size from every training image."""
    if preprocessing.size or not (trained := preprocessing.trained_sizes):
        return None
    _, is_far, is_frame = _compare(sides_of(shape), trained)
    if not is_far:
        return None
    sides = " to ".join(map(str, sorted(set(trained.short_sides))))
    fact = f"an image is {shape[1]}x{shape[0]}, and the training images were {sides} pixels on the short side"
    if is_frame:
        return f"{fact}. It has their shape, so it is resized to their scale"
    return f"{fact}. Its scale is unknown, so it is taken as it is: resize it if things in it are larger or smaller"


def at_working_scale(image: Tensor, preprocessing: Preprocessing, zoom: float = 1) -> Tensor:
    """(3, H, W) at `zoom` times the working scale."""
    return resize(image, working_shape(shape_of(image), preprocessing, zoom), preprocessing)


def as_input(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """A resized image, or a tile of it, as the network takes it."""
    pixels = normalise(pixels, preprocessing)
    return pad_to(pixels, preprocessing.fixed_shape) if preprocessing.fixed_shape else pixels


def in_image_pixels(boxes: Tensor, shape: Shape, preprocessing: Preprocessing) -> Tensor:
    """Boxes (n, 4) at the working scale -> in the pixels of an image of `shape`."""
    seen, limits = (x.float().flip(0).repeat(2) for x in (working_sides(shape, preprocessing), sides_of(shape)))
    return (boxes / seen * limits).minimum(limits)
