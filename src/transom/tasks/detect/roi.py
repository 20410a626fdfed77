"""Cutting regions out of maps and masks, aligned to pixel centres."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import ops

from transom.ops.tracing import without_autocast
from transom.tasks.detect.boxes import off_mps

STRIDES = (4, 8, 16, 32)
MASK_SIZE = 28  # of a detection's mask, from either head
MASK_POOL_SIZE = MASK_SIZE // 2


def numbered(boxes: list[Tensor]) -> Tensor:
    """Each image's boxes (n, 4) -> regions (sum of n, 5), which start with their image's index."""
    return torch.cat([F.pad(each, (1, 0), value=float(image)) for image, each in enumerate(boxes)])


def align(maps: Tensor, regions: Tensor, size: int | tuple[int, int], scale: float) -> Tensor:
    # Regions take the maps' dtype, so both are float32.
    with without_autocast(maps):
        return ops.roi_align(off_mps(maps.float()), off_mps(regions), size, scale, 2, aligned=True).to(maps.device)


def pool_regions(levels: list[Tensor], boxes: list[Tensor], size: int) -> Tensor:
    """Each image's boxes (n, 4), from the level that suits their size: (sum of n, C, size, size)."""
    regions = numbered(boxes)
    area = (regions[:, 3] - regions[:, 1]) * (regions[:, 4] - regions[:, 2])
    # A box of 224 pixels belongs at stride 16, and each doubling moves it one level up.
    level_of = (area >= 112**2).long() + (area >= 224**2).long() + (area >= 448**2).long()
    # Sorted by level, the regions split with one wait for the host.
    order = level_of.argsort()
    counts = (level_of[:, None] == torch.arange(len(STRIDES), device=level_of.device)).sum(0).tolist()
    parts = zip(levels, regions.index_select(0, order).split(counts), STRIDES, strict=False)
    pooled = torch.cat([align(level, part, size, 1 / stride) for level, part, stride in parts])
    return pooled.index_select(0, order.argsort())


def _places(low: Tensor, high: Tensor, count: int, side: int) -> list[tuple[Tensor, Tensor]]:
    """`count` bilinear samples from each `low` (m,) to `high` (m,): two pairs of pixels (m, count) and weights."""
    steps = (torch.arange(count, device=low.device) + 0.5) / count
    place = (low[:, None] + steps * (high - low)[:, None] - 0.5).clamp(0, side - 1)
    first = place.long()
    return [(first, 1 - (place - first)), ((first + 1).clamp(max=side - 1), place - first)]


def mask_targets(masks: Tensor, matched: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Masks (n, H, W) cut to `boxes` (m, 4), each from the mask `matched` (m,) names: (m, size, size) of 0 and 1.

    This is RoIAlign with two samples a side. It reads the bytes where they lie, so no mask is copied to float.
    """
    x0, y0, x1, y1 = boxes.unbind(1)
    samples = boxes.new_zeros(len(boxes), 2 * size, 2 * size)
    for rows, row_weights in _places(y0, y1, 2 * size, masks.shape[1]):
        for columns, column_weights in _places(x0, x1, 2 * size, masks.shape[2]):
            values = masks[matched[:, None, None], rows[:, :, None], columns[:, None]]
            samples += values * row_weights[:, :, None] * column_weights[:, None]
    return (samples.view(-1, size, 2, size, 2).mean((2, 4)) >= 0.5).float()
