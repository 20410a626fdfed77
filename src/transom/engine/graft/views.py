"""What a graft's teachers and student are shown. A teacher labels anything, so variety stretches few photos far."""

import random
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torchvision.transforms import v2

from transom.data.dataset import Sample
from transom.models.graft.settings import FitSettings
from transom.models.spec import Preprocessing
from transom.tasks.pixels import centre_crop, normalise


def centre_crops(photos: Sequence[Sample], preprocessing: Preprocessing, batch_size: int = 8) -> Iterator[Tensor]:
    """Batches (B, 3, size, size)."""
    for start in range(0, len(photos), batch_size):
        crops = [centre_crop(photo.image(preprocessing), preprocessing) for photo in photos[start : start + batch_size]]
        yield torch.stack([normalise(crop, preprocessing) for crop in crops])


def _view(photo: Tensor, size: tuple[int, int], settings: FitSettings) -> Tensor:
    aspect = size[1] / size[0]
    aspects = aspect / settings.max_aspect, aspect * settings.max_aspect
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(size, (0.2, 1), aspects, v2.InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.3, 0.3, 0.3, 0.1)], settings.colour),
            v2.RandomGrayscale(settings.grey),
        ]
    )
    return normalise(transform(photo), Preprocessing())


def _mosaic(photos: list[Tensor], side: int, settings: FitSettings) -> Tensor:
    top, left = (round(side * random.uniform(0.3, 0.7)) for _ in range(2))
    rows = [
        torch.cat([_view(random.choice(photos), (height, width), settings) for width in (left, side - left)], 2)
        for height in (top, side - top)
    ]
    return torch.cat(rows, 1)


def varied_batch(photos: list[Tensor], settings: FitSettings) -> Tensor:
    """Photos (3, H, W) -> a batch (B, 3, side, side). At a larger side it has fewer, so that steps cost the same."""
    side = settings.image_size
    if (larger := range(settings.max_size or 0, side, -32)) and random.random() < 1 / 3:
        side = random.choice(larger)
    batch = []
    for photo in photos[: max(1, round(len(photos) * (settings.image_size / side) ** 2))]:
        is_mosaic = random.random() < settings.mosaics
        view = _mosaic(photos, side, settings) if is_mosaic else _view(photo, (side, side), settings)
        if random.random() < settings.blends:
            view = view.lerp(_view(random.choice(photos), (side, side), settings), random.uniform(0, 0.5))
        batch.append(view)
    return torch.stack(batch)
