"""The pixels that a parent and its student see. None of this needs a label."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from transom.data.dataset import Instance, Sample
from transom.models.spec import Preprocessing
from transom.tasks.classify.whole_image import WholeImagePredictor
from transom.tasks.parts import Predictor
from transom.tasks.pixels import Shape, normalise, pad_to, resize, scaled, shape_of
from transom.tasks.scale import working_scale, working_shape

_LEAST_SIDE = 32
_LARGEST_VIEW = 448  # in smaller ones, a cut drops what the model knows of the surroundings
_ON_OBJECTS = 0.75
_LEAST_SHARE, _SCALES = 0.8, (0.85, 1.15)  # of each side of a classifier's image; of another task's scale


def _side(side: float, step: int) -> int:
    return max(_LEAST_SIDE, round(side / step) * step)


def zoomed(preprocessing: Preprocessing, zoom: float) -> Preprocessing:
    """With the images' sides at about `zoom` times their length."""
    if zoom == 1:
        return preprocessing
    if not preprocessing.size:
        changes: dict[str, float] = {"scale": max(1 / 64, preprocessing.scale * zoom)}
    else:
        changes = {"size": min(preprocessing.size, _side(preprocessing.size * zoom, 16))}
        zoom = changes["size"] / preprocessing.size
    if preprocessing.max_size:
        changes["max_size"] = round(preprocessing.max_size * zoom)
    if preprocessing.tile and preprocessing.tile_overlap:  # a detector's tile shows as much of the image as before
        tile = 2 * _side(preprocessing.tile * zoom / 2, 16)
        changes |= {"tile": tile, "tile_overlap": min(tile // 2, round(preprocessing.tile_overlap * zoom))}
    return preprocessing.model_copy(update=changes)


def zoom_between(parent: Preprocessing, student: Preprocessing) -> float:
    return student.size / parent.size if parent.size and student.size else student.scale / parent.scale


def resized(images: Tensor, zoom: float) -> Tensor:
    """(B, 3, H, W), with sides that the stem need not pad."""
    if zoom == 1:
        return images
    return F.interpolate(images, [_side(side * zoom, 4) for side in images.shape[2:]], mode="bilinear", antialias=True)


def renormalised(images: Tensor, old: Preprocessing, new: Preprocessing) -> Tensor:
    if (old.mean, old.std) == (new.mean, new.std):
        return images
    old_mean, old_std, mean, std = (images.new_tensor(x)[:, None, None] for x in (old.mean, old.std, new.mean, new.std))
    return (images * old_std + old_mean - mean) / std


def input_shape(predictor: Predictor, shape: Shape) -> Shape:
    """What the network is given of an image of `shape`, in one piece or in tiles."""
    preprocessing = predictor.spec.preprocessing
    if isinstance(predictor, WholeImagePredictor):
        return preprocessing.size or 224, preprocessing.size or 224
    return working_shape(shape, preprocessing)


def usual_shape(samples: Sequence[Sample]) -> Shape:
    shapes = [samples[index].shape for index in range(0, len(samples), -(-len(samples) // 1000))]
    return sorted(shapes, key=lambda shape: shape[0] * shape[1])[len(shapes) // 2]


def _window(image: Tensor, shape: Shape, objects: Sequence[Instance] = ()) -> Tensor:
    """Mostly around one of the `objects`, since a large image may have few."""
    spare = [max(0, side - own) for side, own in zip(shape_of(image), shape, strict=True)]
    top, left = (random.randint(0, most) for most in spare)
    if objects and random.random() < _ON_OBJECTS:
        x0, y0, x1, y1 = random.choice(objects).box
        top, left = (
            min(most, max(0, round(centre - own * random.uniform(0.2, 0.8))))
            for centre, own, most in zip(((y0 + y1) / 2, (x0 + x1) / 2), shape, spare, strict=True)
        )
    return image[:, top : top + shape[0], left : left + shape[1]]


@dataclass(frozen=True)
class Views:
    """Random, normalised squares (3, side, side), at about the scale at which `predictor` sees an image."""

    predictor: Predictor
    usual: Shape  # of the images
    flip: float

    @property
    def side(self) -> int:
        side = min(input_shape(self.predictor, self.usual))
        return side if isinstance(self.predictor, WholeImagePredictor) else min(_LARGEST_VIEW, _side(side, 16))

    def __call__(self, sample: Sample) -> Tensor:
        preprocessing = self.predictor.spec.preprocessing
        image = sample.image(preprocessing)
        if isinstance(self.predictor, WholeImagePredictor):
            height, width = (max(1, round(side * random.uniform(_LEAST_SHARE, 1))) for side in shape_of(image))
            pixels = self.predictor.network_input(_window(image, (height, width)))
        else:
            scale = float(working_scale(shape_of(image), preprocessing)) * random.uniform(*_SCALES)
            part = _window(image, scaled((self.side, self.side), 1 / scale), sample.objects)
            pixels = normalise(resize(part, scaled(shape_of(part), scale), preprocessing), preprocessing)
        return pad_to(pixels.flip(2) if random.random() < self.flip else pixels, (self.side, self.side))
