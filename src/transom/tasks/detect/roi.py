"""Cutting regions out of maps and masks, aligned to pixel centres."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision import ops

from transom.tasks.detect.boxes import off_mps

STRIDES = (4, 8, 16, 32)


def _align(maps: Tensor, regions: Tensor, size: int, scale: float) -> Tensor:
    # Regions take the maps' dtype, so both are float32.
    with torch.autocast(maps.device.type, enabled=False):
        return ops.roi_align(off_mps(maps.float()), off_mps(regions), size, scale, 2, aligned=True).to(maps.device)


def pool_regions(levels: list[Tensor], boxes: list[Tensor], size: int) -> Tensor:
    """Each image's boxes (n, 4), from the level that suits their size: (sum of n, C, size, size)."""
    regions = torch.cat([F.pad(each, (1, 0), value=float(image)) for image, each in enumerate(boxes)])
    area = (regions[:, 3] - regions[:, 1]) * (regions[:, 4] - regions[:, 2])
    # A box of 224 pixels belongs at stride 16, and each doubling moves it one level up.
    level_of = (area >= 112**2).long() + (area >= 224**2).long() + (area >= 448**2).long()
    pooled, order = [], []
    for index, stride in enumerate(STRIDES):
        chosen = (level_of == index).nonzero()[:, 0]
        pooled.append(_align(levels[index], regions.index_select(0, chosen), size, 1 / stride))
        order.append(chosen)
    arrival = torch.cat(order)
    place = torch.zeros_like(level_of).scatter(0, arrival, torch.arange(arrival.shape[0], device=arrival.device))
    return torch.cat(pooled).index_select(0, place)


def mask_targets(masks: Tensor, matched: Tensor, boxes: Tensor, size: int) -> Tensor:
    """Masks (n, H, W) cut to `boxes` (m, 4), each from the mask `matched` (m,) names: (m, size, size) of 0 and 1."""
    used, local = matched.unique(return_inverse=True)
    regions = torch.cat([local[:, None].float(), boxes], 1)
    return (_align(masks[used, None], regions, size, 1.0)[:, 0] >= 0.5).float()


def paste_mask(patch: Tensor, box: Tensor, shape: tuple[int, int]) -> Tensor:
    """Probabilities (size, size) over `box` (4,) -> a mask (H, W), in the column order that RLE wants."""
    mask = torch.zeros(shape[::-1], dtype=torch.uint8).T
    x0, y0, x1, y1 = box.tolist()
    left, top, right, bottom = int(x0), int(y0), min(shape[1], int(x1) + 1), min(shape[0], int(y1) + 1)
    if right > left and bottom > top and x1 > x0 and y1 > y0:
        xs = (torch.arange(left, right) + 0.5 - x0) / (x1 - x0) * 2 - 1
        ys = (torch.arange(top, bottom) + 0.5 - y0) / (y1 - y0) * 2 - 1
        grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
        mask[top:bottom, left:right] = F.grid_sample(patch[None, None], grid[None], align_corners=False)[0, 0] >= 0.5
    return mask
